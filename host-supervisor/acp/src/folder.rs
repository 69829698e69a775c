//! The editor's folder. The task gets a copy, and its changes come back only if the person agrees.

use std::path::{Path, PathBuf};

use agent_client_protocol_schema::v1::{
    Error, ErrorCode, NoticeSeverity, SessionUpdate, ToolCall, ToolCallContent, ToolKind,
};
use skep_api::{
    client::{self, Client},
    words::{count, one_line},
};
use skep_shared::id::TaskId;
use skep_tree::{Merge, Policy, Saved, Tree};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::{
    calls,
    peer::{Peer, fault},
    view::View,
};

/// The most of a patch that is shown.
const PATCH_BYTES: usize = 256 << 10;
/// Paths that are named in one list.
const NAMED: usize = 100;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Folder {
    path: PathBuf,
    /// The task's files as they were last applied.
    applied: Option<Saved>,
}

/// What the task has changed and the folder lacks.
struct Pending {
    /// All of the task's changes, and those that are not yet applied.
    all: Saved,
    rest: Saved,
    files: Vec<String>,
    patch: String,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, Error> {
        if !path.is_absolute() || !path.is_dir() {
            let why = format!("cwd {} is not the absolute path of a folder", path.display());
            return Err(fault(ErrorCode::InvalidParams, why));
        }
        Ok(Self { path: path.to_owned(), applied: None })
    }

    pub async fn upload(
        &self,
        client: &Client,
        peer: &Peer,
        view: &View,
    ) -> Result<String, client::Error> {
        let (id, omitted) = client.upload_folder(self.path.clone(), Vec::new()).await?;
        if !omitted.is_empty() {
            let named: Vec<_> = omitted.listed.iter().map(|it| it.path.to_string()).collect();
            let named = one_line(&named.join(", "), 400);
            let text = format!("the task's copy lacks {}: {named}", count(omitted.count, "path"));
            peer.show([view.notice(NoticeSeverity::Info, text)]).await;
        }
        Ok(id)
    }

    /// Shows what the task has changed, and merges it in if the person agrees.
    pub async fn offer_changes(
        &mut self,
        client: &Client,
        peer: &Peer,
        view: &View,
        task: TaskId,
        cancel: &CancellationToken,
    ) {
        let Pending { all, rest, files, patch } = match self.pending(client, task).await {
            Ok(Some(pending)) => pending,
            Ok(None) => return,
            Err(error) => {
                let why = format!("cannot show the changes: {error}; try `skep diff {task}`");
                return peer.show([view.notice(NoticeSeverity::Error, why)]).await;
            }
        };
        let id = format!("apply-{}", view.seen());
        let title = format!("Apply {} to {}", count(files.len(), "change"), self.path.display());
        let mut content = vec![list(&files), calls::verbatim("diff", &patch)];
        if files.iter().any(|file| file.ends_with("skep.toml")) {
            content.insert(0, "**Skep takes its settings from skep.toml: read it first.**".into());
        }
        let call = ToolCall::new(id.clone(), title).kind(ToolKind::Edit).content(content.clone());
        peer.show([view.own(SessionUpdate::ToolCall(call.clone()))]).await;

        let asking = peer.permits(view.session().clone(), call, ["Apply", "Not now"]);
        let merged = match cancel.run_until_cancelled(asking).await {
            Some(true) => self.apply(rest).await,
            _ => Err("the changes stay in the task".into()),
        };
        let applied = merged.as_ref().is_ok_and(|merge| merge.applied);
        match merged {
            Ok(merge) if applied => {
                self.applied = Some(all);
                if !merge.omitted.is_empty() {
                    content.extend(["Left out:".into(), list(&merge.omitted.listed)]);
                }
            }
            Ok(merge) => {
                let remedy = format!("`skep apply {task} --dir . --conflicts markers` keeps both.");
                let verdict = format!("Not applied: the folder has other edits. {remedy}");
                content.extend([verdict.into(), list(&merge.conflicts)]);
            }
            Err(error) => content.push(format!("Not applied: {error}.").into()),
        }
        peer.show([view.own(calls::update(id, calls::ended(applied).content(content)))]).await;
    }

    async fn pending(&self, client: &Client, task: TaskId) -> Result<Option<Pending>, Failure> {
        let Some(all) = client.changes(task, None).await? else { return Ok(None) };
        let applied = self.applied.clone();
        spawn_blocking(move || {
            let rest = applied.map_or_else(|| Ok(all.clone()), |applied| all.since(&applied))?;
            let changes = rest.changes().into_iter().filter(|it| !it.is_folder() && !it.is_noise());
            let files: Vec<_> = changes.map(|it| format!("{} {}", it.status(), it.path)).collect();
            let patch = start_of_patch(&rest);
            Ok((!files.is_empty()).then_some(Pending { all, rest, files, patch }))
        })
        .await?
    }

    async fn apply(&self, changes: Saved) -> Result<Merge, Failure> {
        let folder = Tree::open(&self.path)?;
        Ok(spawn_blocking(move || changes.apply(&folder, &Policy::default())).await??)
    }
}

fn start_of_patch(changes: &Saved) -> String {
    let mut bytes = vec![0; PATCH_BYTES];
    let mut room = &mut bytes[..];
    let is_whole = changes.write_diff(&mut room).is_ok();
    let length = PATCH_BYTES - room.len();
    let end = if is_whole { "" } else { "\n[The patch goes on: see `skep diff`.]" };
    format!("{}{end}", String::from_utf8_lossy(&bytes[..length]))
}

fn list(items: &[impl ToString]) -> ToolCallContent {
    let mut lines: Vec<_> = items.iter().take(NAMED).map(ToString::to_string).collect();
    lines.extend((items.len() > NAMED).then(|| format!("and {} more", items.len() - NAMED)));
    calls::verbatim("", &lines.join("\n"))
}
