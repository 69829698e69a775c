//! Follows a file that one side renamed and the other edited.
//!
//! Only a deletion that would otherwise conflict is looked into, so most merges pay nothing.

use std::collections::HashMap;

use super::{
    Sources,
    survey::{Row, Rows, Version, compare, is_folder, same},
};
use crate::{
    RelPath, Result, git,
    ignored::{self, IgnoreFiles, Secrets},
    lines,
    node::{Located, Node, Source},
};

/// The most files that one deleted file is compared with by lines.
const MAX_CANDIDATES: usize = 200;

/// Moves the three versions of each such file into the row of its new name.
pub(super) fn follow(sources: &Sources<'_>, rows: &mut Rows) -> Result<()> {
    let lost = edited_and_lost(rows, |row| (&row.ours, &row.theirs));
    let mut added = if lost.is_empty() { Vec::new() } else { added_by_theirs(rows) };
    for (old, node) in lost {
        let original = Located { source: sources.base, path: &old, node: &node };
        let Some((new, _)) = take_match(original, sources.theirs, &mut added)? else { continue };
        let from = rows.entry(old.clone()).or_default();
        let (base, ours) = (moved(&from.base, &old), moved(&from.ours, &old));
        from.base = from.ours.clone();
        let row = rows.entry(new.clone()).or_default();
        (row.base, row.ours) = (base, ours);
        compare(sources, &new, row)?;
    }

    let lost = edited_and_lost(rows, |row| (&row.theirs, &row.ours));
    let mut added = if lost.is_empty() { Vec::new() } else { added_by_ours(sources, rows)? };
    for (old, node) in lost {
        let original = Located { source: sources.base, path: &old, node: &node };
        let Some((new, ours)) = take_match(original, sources.ours, &mut added)? else { continue };
        let from = rows.entry(old.clone()).or_default();
        let (base, theirs) = (moved(&from.base, &old), moved(&from.theirs, &old));
        from.theirs = from.base.clone();
        let mut row = Row { base, ours: Some(Version::new(ours)), theirs, ..Row::default() };
        compare(sources, &new, &mut row)?;
        rows.insert(new, row);
    }
    Ok(())
}

fn moved(version: &Option<Version>, from: &RelPath) -> Option<Version> {
    version.clone().map(|version| Version { moved_from: Some(from.clone()), ..version })
}

/// An empty file says nothing about where it came from.
fn is_traceable(path: &RelPath, node: &Node) -> bool {
    node.size().is_some_and(|size| size > 0) && !ignored::is_cache(path) && !git::is_internal(path)
}

/// The base's files that the first of `sides` edited and the second no longer has.
fn edited_and_lost(
    rows: &Rows,
    sides: impl Fn(&Row) -> (&Option<Version>, &Option<Version>),
) -> Vec<(RelPath, Node)> {
    let lost = rows.iter().filter_map(|(path, row)| {
        let (base, (editor, loser)) = (row.base.as_ref()?, sides(row));
        let edited = editor.as_ref()?.node.size().is_some() && !same(editor, &row.base);
        let gone = loser.is_none() || is_folder(loser);
        (edited && gone && is_traceable(path, &base.node))
            .then(|| (path.clone(), base.node.clone()))
    });
    lost.collect()
}

/// Their new files, where nothing of ours is in the way.
fn added_by_theirs(rows: &Rows) -> Vec<(RelPath, Node)> {
    let blocks = |row: &Row| row.ours.is_some() && !is_folder(&row.ours);
    let added = rows.iter().filter_map(|(path, row)| {
        let node = &row.theirs.as_ref().filter(|_| row.base.is_none() && row.ours.is_none())?.node;
        let blocked = path.ancestors().any(|folder| rows.get(&folder).is_some_and(blocks));
        (is_traceable(path, node) && !blocked).then(|| (path.clone(), node.clone()))
    });
    added.collect()
}

/// Our new files that theirs has nothing to do with. A file that an input would leave out is no
/// new name, however like the old file it is.
fn added_by_ours(sources: &Sources<'_>, rows: &Rows) -> Result<Vec<(RelPath, Node)>> {
    let mut ignore_files = [IgnoreFiles::git(sources.ours), IgnoreFiles::skep(sources.ours)];
    let secrets = Secrets::new()?;
    let scope = sources.ours_scope;
    let mut added = Vec::new();
    // What the base has and the upper folder lacks is untouched.
    let guide = |path: &RelPath| match scope.upper {
        Some(upper) if sources.base.node(path)?.is_some() => Ok(upper.node(path)?.is_some()),
        _ => Ok(true),
    };
    sources.ours.walk(&RelPath::default(), |path, node| {
        if scope.exclude.contains(path) || git::is_internal(path) || !guide(path)? {
            return Ok(false);
        }
        for files in &mut ignore_files {
            if files.ignores(path, node.is_folder())? {
                return Ok(false);
            }
        }
        if secrets.holds(Located { source: sources.ours, path, node }) {
            return Ok(false);
        }
        if is_traceable(path, node)
            && !rows.contains_key(path)
            && sources.base.node(path)?.is_none()
        {
            added.push((path.clone(), node.clone()));
        }
        Ok(true)
    })?;
    Ok(added)
}

/// Takes from `added` the file that `original` became: an exact copy, or else the most similar text
/// that shares at least half of its bytes, as git has it.
fn take_match(
    original: Located<'_>,
    source: &dyn Source,
    added: &mut Vec<(RelPath, Node)>,
) -> Result<Option<(RelPath, Node)>> {
    let size = |node: &Node| node.size().unwrap_or(0);
    let wanted = size(original.node);
    added.sort_by_cached_key(|(path, node)| {
        (path.name() != original.path.name(), size(node).abs_diff(wanted))
    });
    for (index, (path, node)) in added.iter().enumerate() {
        if original.same_content(Located { source, path, node })? {
            return Ok(Some(added.swap_remove(index)));
        }
    }
    let Some(text) = original.text()? else { return Ok(None) };
    let near = |node: &Node| size(node) / 2 <= wanted && wanted / 2 <= size(node);
    let candidates = added.iter().enumerate().filter(|(_, (_, node))| near(node));
    let mut best = None;
    for (index, (path, node)) in candidates.take(MAX_CANDIDATES) {
        let Some(other) = (Located { source, path, node }).text()? else { continue };
        let score = similarity(&text, &other);
        if score >= 50 && best.is_none_or(|(_, best)| score > best) {
            best = Some((index, score));
        }
    }
    Ok(best.map(|(index, _)| added.swap_remove(index)))
}

/// The percentage of the longer text that is in lines which both have.
fn similarity(left: &[u8], right: &[u8]) -> usize {
    let mut unmatched = HashMap::<_, usize>::new();
    for line in lines::split(left) {
        *unmatched.entry(line).or_default() += 1;
    }
    let mut shared = 0;
    for line in lines::split(right) {
        if let Some(count @ 1..) = unmatched.get_mut(line) {
            *count -= 1;
            shared += line.len();
        }
    }
    shared * 100 / left.len().max(right.len()).max(1)
}
