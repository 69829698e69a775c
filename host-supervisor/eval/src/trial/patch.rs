//! What the agent changed in the working folder, as a patch.

use base64::{Engine, prelude::BASE64_STANDARD};
use skep_api::protocol::SandboxExec;
use skep_task::{
    Size,
    sandbox::{Encoding, Exec, Run},
};

use super::{Attempt, Exception, blame::Stop};

/// Sets `$tree` to the working folder's files as git sees them, committed or not. It leaves the
/// repository's index and branches alone, and lends a folder that has no repository one elsewhere.
const SNAPSHOT: &str = r#"set -e
git() { command git -c safe.directory='*' "$@"; }
if [ -d /tmp/.skep-git ] || ! git rev-parse --git-dir >/dev/null 2>&1; then
    export GIT_DIR=/tmp/.skep-git GIT_WORK_TREE="$PWD"
    git init -q
fi
cp -p "$(git rev-parse --git-path index)" /tmp/.skep-index 2>/dev/null || rm -f /tmp/.skep-index
export GIT_INDEX_FILE=/tmp/.skep-index
git add -A -- . ':!*.pyc'
tree=$(git write-tree)
"#;

impl Attempt<'_> {
    /// The id of the files as they are now, if the job wants patches.
    pub(super) async fn note_base(&self) -> Result<Option<String>, Stop> {
        if !self.evaluator.setup.predictions {
            return Ok(None);
        }
        let ran = self.exec(Exec::shell(format!("{SNAPSHOT}echo $tree")), None).await?;
        if ran.exit.exit_code != 0 {
            let why =
                format!("--predictions needs git to work in the image: {}", ran.stderr.trim());
            return Err(Stop::Fault(Exception::new("AgentSetupError", why)));
        }
        Ok(Some(ran.stdout.trim().to_owned()))
    }

    /// Empty if the agent has wrecked the repository, or made more than an answer can hold.
    pub(super) async fn patch_since(&self, base: &str) -> Result<Vec<u8>, Stop> {
        let mut exec = Exec::shell(format!("{SNAPSHOT}git diff-tree -p --binary $BASE $tree"));
        exec.env.insert("BASE".to_owned(), base.to_owned());
        let (encoding, max_output) = (Encoding::Base64, Some(Size::mebibytes(16)));
        let run = Run { encoding, max_output, ..Run::new(self.sandbox.task(), exec) };
        let ran = self.evaluator.client.call::<SandboxExec>(run).await;
        let whole = match ran.map_err(|error| self.evidence.after_agent(error)) {
            Ok(ran) => Some(ran).filter(|ran| ran.exit.exit_code == 0 && ran.stdout_omitted == 0),
            Err(Stop::Ungraded(_)) => None,
            Err(stop) => return Err(stop),
        };
        Ok(whole.and_then(|ran| BASE64_STANDARD.decode(ran.stdout).ok()).unwrap_or_default())
    }
}
