//! Files in and out. What comes back is untrusted, even from a server, and reaches the user's
//! folders only through `skep-tree`.

use std::{
    fs::{self, File},
    io::{self, Seek},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use rustix::fs::{Access, access};
use skep_api::protocol::Download;
use skep_tree::{Caps, Omissions, PackOptions, Policy, Saved, Strategy, Tree, Trust};
use tokio::task::spawn_blocking;

use crate::{
    args::{OnConflict, Point},
    exit::{Exit, mistake},
    output::{self, count, note},
    session::Session,
    view::one_line,
};

const SETTINGS: &str = "skep.toml";
/// Paths that are named among those left out.
const NAMED: usize = 10;

pub fn check_dir(dir: &Path) -> Result<()> {
    let why = |error| mistake(format!("--dir {} is not a readable folder: {error}", dir.display()));
    fs::read_dir(dir).map(drop).map_err(why)
}

/// Checks that `out` is a folder that can be written to, or can be made.
pub fn check_out(out: &Path) -> Result<()> {
    let nearest = out.ancestors().find(|path| path.symlink_metadata().is_ok());
    let nearest = nearest.unwrap_or(Path::new("."));
    let cause = match access(nearest, Access::WRITE_OK | Access::EXEC_OK) {
        _ if !nearest.is_dir() => "is not a folder",
        Err(_) => "is not writable",
        Ok(()) => return Ok(()),
    };
    Err(mistake(format!("--out {} cannot be used: {} {cause}", out.display(), nearest.display())))
}

pub fn check_apart(dir: &Path, out: &Path) -> Result<()> {
    if out.canonicalize().ok() == Some(dir.canonicalize()?) {
        return Err(mistake(
            "--out is the same folder as --dir, which a run never changes; \
             leave --out off, then merge the result in with `skep apply ID --dir DIR`",
        ));
    }
    Ok(())
}

/// Uploads `dir`, and returns the upload's id.
pub async fn upload(session: &Session, dir: PathBuf, include: Vec<String>) -> Result<String> {
    let options = PackOptions { include, ..PackOptions::default() };
    let uploading = session.client().await?.upload(move |tar| {
        skep_tree::pack(&dir, &options, tar).map_err(|error| {
            let why = format!("cannot copy --dir {} in: {error}", dir.display());
            if error.is_bad_input() { mistake(why) } else { anyhow!(why) }
        })
    });
    let (id, packed) = uploading.await?;
    mention(&packed.omitted, "of --dir (--include GLOB takes files in)");
    Ok(id)
}

pub async fn diff(session: &Session, point: Point) -> Result<Exit> {
    // Whole before any of it is printed: a pager may take its time, and half a patch still applies.
    let patch = spool(session, point, Download::Diff).await?;
    spawn_blocking(|| output::product(patch)).await??;
    Ok(Exit::Success)
}

pub async fn get(session: &Session, point: Point, out: &Path) -> Result<Exit> {
    check_out(out)?;
    let tar = session.client().await?.download(point.id, Download::Workspace, point.at).await?;
    let (target, settings) = (Tree::create(out)?, out.join(SETTINGS));
    let before = stamp(&settings);
    let extract = move || skep_tree::extract(tar, &target, Trust::Untrusted, Caps::default());
    let extracted = spawn_blocking(extract).await?;
    if stamp(&settings) != before {
        warn_of_settings(&settings);
    }
    let extracted = extracted.with_context(|| format!("cannot fill {}", out.display()))?;
    mention(&extracted.omitted, "of what came back");
    note!("wrote {} to {}", count(extracted.totals.entries, "path"), out.display());
    Ok(Exit::Success)
}

pub async fn apply(session: &Session, point: Point, dir: &Path, how: OnConflict) -> Result<Exit> {
    check_dir(dir)?;
    let changes = spool(session, point, Download::Changes).await?;
    if changes.metadata()?.len() == 0 {
        note!("task {} changed no files", point.id);
        return Ok(Exit::Success);
    }
    let input = spool(session, point, Download::Input).await?;
    let (target, policy) = (Tree::open(dir)?, Policy::from(strategy(how)));
    session.signals.claim();
    let apply = move || {
        Saved::from_files(Some(input), Some(changes), Caps::default())?.apply(&target, &policy)
    };
    let merge = spawn_blocking(apply).await?;
    let merge = merge.with_context(|| format!("cannot apply to {}", dir.display()))?;

    for conflict in &merge.conflicts {
        note!("{conflict}");
    }
    if !merge.applied {
        let conflicts = count(merge.conflicts.len(), "conflict");
        note!(
            "error: {conflicts}, so nothing was changed; --conflicts ours|theirs|markers settles them"
        );
        return Ok(Exit::Failed);
    }
    for path in merge.changed.iter().map(ToString::to_string) {
        output::report(&path)?;
        if Path::new(&path).ends_with(SETTINGS) {
            warn_of_settings(&dir.join(path));
        }
    }
    mention(&merge.omitted, "of the task's changes");
    note!("changed {} in {}", count(merge.changed.len(), "file"), dir.display());
    Ok(Exit::Success)
}

fn strategy(how: OnConflict) -> Strategy {
    match how {
        OnConflict::Fail => Strategy::Fail,
        OnConflict::Ours => Strategy::Ours,
        OnConflict::Theirs => Strategy::Theirs,
        OnConflict::Markers => Strategy::Markers,
    }
}

/// A download, in a temporary file that has no name.
async fn spool(session: &Session, point: Point, download: Download) -> Result<File> {
    let mut bytes = session.client().await?.download(point.id, download, point.at).await?;
    let spooled = spawn_blocking(move || {
        let mut file = io::BufWriter::with_capacity(1 << 16, tempfile::tempfile()?);
        io::copy(&mut bytes, &mut file)?;
        file.rewind()?;
        file.into_inner().map_err(io::Error::from)
    });
    let temporary = std::env::temp_dir();
    spooled.await?.with_context(|| format!("cannot download to {}", temporary.display()))
}

/// Differs once a path has been written.
fn stamp(path: &Path) -> Option<[i64; 2]> {
    use std::os::unix::fs::MetadataExt;
    path.symlink_metadata().ok().map(|file| [file.ctime(), file.ctime_nsec()])
}

fn warn_of_settings(path: &Path) {
    note!(
        "warning: {} came from the task. Skep takes its settings from the working folder's \
         {SETTINGS}, so read it before you run skep there.",
        path.display()
    );
}

fn mention(omitted: &Omissions, of_what: &str) {
    if omitted.is_empty() {
        return;
    }
    note!("left out {} {of_what}:", count(omitted.count, "path"));
    for omission in omitted.listed.iter().take(NAMED) {
        note!("  {}", one_line(&omission.to_string(), 200));
    }
    if let more @ 1.. = omitted.count.saturating_sub(NAMED as u64) {
        note!("  and {more} more");
    }
}
