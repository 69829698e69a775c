//! Files in and out. What comes back is untrusted, even from a server, and reaches the user's
//! folders only through `skep-tree`.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::fs::{Access, access};
use skep_api::protocol::Download;
use skep_tree::{Caps, Omissions, Policy, Strategy, Tree, Trust};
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
    let (id, omitted) = session.client().await?.upload_folder(dir, include).await?;
    mention(&omitted, "of --dir (--include GLOB takes files in)");
    Ok(id)
}

pub async fn diff(session: &Session, point: Point) -> Result<Exit> {
    // Whole before any of it is printed: a pager may take its time, and half a patch still applies.
    let patch = session.client().await?.spool(point.id, Download::Diff, point.at).await?;
    spawn_blocking(|| output::product(patch)).await??;
    Ok(Exit::Success)
}

pub async fn get(session: &Session, point: Point, out: &Path) -> Result<Exit> {
    check_out(out)?;
    let tar = session.client().await?.download(point.id, Download::Workspace, point.at).await?;
    fill(tar, out).await.map(|()| Exit::Success)
}

/// Extracts an archive that a guest made into `out`.
pub async fn fill(tar: impl Read + Send + 'static, out: &Path) -> Result<()> {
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
    Ok(())
}

pub async fn apply(session: &Session, point: Point, dir: &Path, how: OnConflict) -> Result<Exit> {
    check_dir(dir)?;
    let Some(saved) = session.client().await?.changes(point.id, point.at).await? else {
        note!("task {} changed no files", point.id);
        return Ok(Exit::Success);
    };
    let (target, policy) = (Tree::open(dir)?, Policy::from(strategy(how)));
    session.signals.claim();
    let merge = spawn_blocking(move || saved.apply(&target, &policy)).await?;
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

pub fn mention(omitted: &Omissions, of_what: &str) {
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
