//! The workspace's way in and out.

use std::{
    fs,
    io::{self, Read, Write},
    path::Path,
};

use skep_shared::id::{AgentId, SnapshotId};
use skep_tree::{Caps, Change, RelPath, Scope, Tree, Trust};

use super::{
    IMPORTED, ROOT,
    layers::{self, WORKSPACE},
};
use crate::{
    error::{Context, Result},
    sys::btrfs,
};

/// Replaces the input with an archive's files, durably.
pub fn import(archive: impl Read) -> Result<()> {
    let workspace = layers::input().join(WORKSPACE);
    if !fs::read_dir(&workspace).is_ok_and(|mut entries| entries.next().is_none()) {
        clear_input().context("clear the input")?;
    }
    let target = Tree::open(workspace)?;
    let extracted = skep_tree::extract(archive, &target, Trust::Trusted, Caps::default());
    if extracted.as_ref().is_err_and(skep_tree::Error::is_disk_full) {
        let full = io::Error::other("it does not fit on the task disk; raise --disk");
        return Err(full).context("copy the input");
    }
    extracted?;
    btrfs::sync(Path::new(ROOT)).context("flush the input")
}

/// Writes how the workspace in a snapshot of the coordinator's differs from the input.
pub fn export(snapshot: SnapshotId, archive: impl Write) -> Result<()> {
    let upper = layers::saved(snapshot, AgentId::Coordinator)?;
    let (old, new) = (workspace(&layers::view(&[])?)?, workspace(&layers::view(&[&upper])?)?);
    Ok(skep_tree::write_changes(&new, &workspace_changes(&old, &new, &upper)?, archive)?)
}

/// The workspace of a root.
pub fn workspace(root: &Tree) -> Result<Tree> {
    let found = root.subtree(&RelPath::new(WORKSPACE)?)?;
    found.ok_or(io::ErrorKind::NotFound).context("open the workspace")
}

/// What the layer `upper` changes in the workspace `old`, given that the two make `new`.
pub fn workspace_changes(old: &Tree, new: &Tree, upper: &Path) -> Result<Vec<Change>> {
    let Some(upper) = Tree::open(upper)?.subtree(&RelPath::new(WORKSPACE)?)? else {
        return Ok(Vec::new());
    };
    Ok(skep_tree::changes(old, new, Scope { upper: Some(&upper), exclude: &[] })?)
}

pub(super) fn clear_input() -> io::Result<()> {
    btrfs::delete(Path::new(IMPORTED))?;
    btrfs::create(Path::new(IMPORTED))?;
    fs::create_dir_all(layers::input().join(WORKSPACE))
}
