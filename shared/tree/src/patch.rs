//! Changes as a unified diff in git's format.

use std::{io::Write, ops::Range};

use crate::{
    Change, RelPath, Result, Tree,
    error::Context,
    lines,
    node::{Kind, Located, Node, Source},
    path::quoted,
};

const CONTEXT: usize = 3;
const LINK_MODE: &str = "120000";
/// The bytes that a preview reads, and what the smallest file counts as.
const PREVIEW_READS: u64 = 1 << 20;
const LEAST_READ: u64 = PREVIEW_READS / 64;

/// `changes` between two live trees as a diff of about `cap` bytes at most. One long file cannot
/// crowd out the rest, and every cut is marked.
pub fn diff(old: &Tree, new: &Tree, changes: &[Change], cap: usize) -> Result<String> {
    capped(changes, cap, |change| patch(change, old, new))
}

/// A diff for people to read, and the size of the change.
#[derive(Clone, Debug, Default)]
pub struct Preview {
    /// The diff.
    pub diff: String,
    /// Lines that were added to the files that were read, whether the diff shows them or cuts them.
    pub added: usize,
    /// Lines that were removed from them.
    pub removed: usize,
}

impl Preview {
    fn count(&mut self, patch: &[u8]) {
        let mut in_hunk = false;
        for line in patch.split(|&byte| byte == b'\n') {
            match line.first() {
                Some(b'@') => in_hunk = true,
                Some(b'd') => in_hunk = false,
                Some(b'+') if in_hunk => self.added += 1,
                Some(b'-') if in_hunk => self.removed += 1,
                _ => {}
            }
        }
    }
}

/// As [`diff`], at a bounded cost: files beyond 64, or beyond 1 MiB in all, are named but not read.
pub fn preview(old: &Tree, new: &Tree, changes: &[Change], cap: usize) -> Result<Preview> {
    let (mut budget, mut preview) = (PREVIEW_READS, Preview::default());
    let diff = capped(changes, cap, |change| {
        let sizes = change.old.iter().chain(&change.new).filter_map(Node::size);
        if let Some(left) = budget.checked_sub(sizes.fold(0, u64::saturating_add).max(LEAST_READ)) {
            budget = left;
            return patch(change, old, new).inspect(|patch| preview.count(patch));
        }
        let ([a, b], status) = (names(&change.path), change.status());
        Ok(format!("diff --git {a} {b}\n[{status}; there is too much to show]\n").into_bytes())
    })?;
    Ok(Preview { diff, ..preview })
}

fn capped(
    changes: &[Change],
    cap: usize,
    mut patch: impl FnMut(&Change) -> Result<Vec<u8>>,
) -> Result<String> {
    let shown: Vec<_> = changes.iter().filter(|c| !c.is_noise() && !c.is_folder()).collect();
    let mut diff = String::new();
    for (done, change) in shown.iter().enumerate() {
        let (left, room) = (shown.len() - done, cap.saturating_sub(diff.len()));
        if room == 0 {
            diff += &format!("[{left} more changed files are not shown]\n");
            break;
        }
        let share = room / left.min(4);
        let patch = patch(change)?;
        let patch = String::from_utf8_lossy(&patch);
        let mut used = 0;
        let mut lines = patch.split_inclusive('\n').peekable();
        while let Some(line) = lines.next_if(|line| used == 0 || used + line.len() <= share) {
            used += line.len();
            diff += line;
        }
        if lines.peek().is_some() {
            diff += &format!("[{} more lines of this file's diff are not shown]\n", lines.count());
        }
    }
    Ok(diff)
}

/// Writes the whole diff, for `git apply`.
pub(crate) fn write(
    changes: &[Change],
    old: &dyn Source,
    new: &dyn Source,
    mut out: impl Write,
) -> Result<()> {
    for change in changes.iter().filter(|change| !change.is_noise()) {
        out.write_all(&patch(change, old, new)?).to("write", "the diff")?;
    }
    out.flush().to("write", "the diff")
}

/// One side of a file's patch.
struct Blob {
    mode: &'static str,
    /// `None` if it is binary.
    text: Option<Vec<u8>>,
}

impl Blob {
    /// Git knows only files and links.
    fn read(side: Option<Located<'_>>) -> Result<Option<Self>> {
        let Some(side) = side else { return Ok(None) };
        Ok(match &side.node.kind {
            Kind::Link(target) => Some(Self { mode: LINK_MODE, text: Some(target.to_vec()) }),
            Kind::File { .. } => {
                let mode = if side.node.mode & 0o100 == 0 { "100644" } else { "100755" };
                Some(Self { mode, text: side.text()? })
            }
            _ => None,
        })
    }
}

fn patch(change: &Change, old: &dyn Source, new: &dyn Source) -> Result<Vec<u8>> {
    let [before, after] = change.sides(old, new);
    let same = before.zip(after).map_or(Ok(false), |(old, new)| old.same_content(new))?;
    let path = &change.path;
    Ok(match (Blob::read(before)?, Blob::read(after)?) {
        (None, None) => Vec::new(),
        (Some(old), Some(new)) if (old.mode == LINK_MODE) != (new.mode == LINK_MODE) => {
            [section(path, Some(old), None, false), section(path, None, Some(new), false)].concat()
        }
        (old, new) => section(path, old, new, same),
    })
}

fn names(path: &RelPath) -> [String; 2] {
    [b"a/", b"b/"].map(|prefix| quoted(&[prefix, path.as_bytes()].concat()))
}

fn section(path: &RelPath, old: Option<Blob>, new: Option<Blob>, same: bool) -> Vec<u8> {
    let [a, b] = names(path);
    let modes = match (&old, &new) {
        (None, Some(new)) => format!("new file mode {}\n", new.mode),
        (Some(old), None) => format!("deleted file mode {}\n", old.mode),
        (Some(old), Some(new)) if old.mode != new.mode => {
            format!("old mode {}\nnew mode {}\n", old.mode, new.mode)
        }
        _ if same => return Vec::new(),
        _ => String::new(),
    };
    let mut section = format!("diff --git {a} {b}\n{modes}").into_bytes();
    let side = |name, blob: Option<Blob>| match blob {
        Some(blob) => (name, blob.text),
        None => ("/dev/null", Some(Vec::new())),
    };
    match (side(&*a, old), side(&*b, new)) {
        _ if same => {}
        ((a, Some(old)), (b, Some(new))) if old != new => {
            // The tab tells `patch` where a name with spaces ends.
            let tab = |name: &str| if name.contains(' ') { "\t" } else { "" };
            section.extend(format!("--- {a}{}\n+++ {b}{}\n", tab(a), tab(b)).bytes());
            write_hunks(&lines::split(&old), &lines::split(&new), &mut section);
        }
        ((_, Some(_)), (_, Some(_))) => {}
        // `git apply` refuses a whole patch for one binary section without data, but passes over a
        // line that belongs to no section.
        ((a, _), (b, _)) => return format!("\nBinary files {a} and {b} differ\n").into_bytes(),
    }
    section
}

fn write_hunks(old: &[&[u8]], new: &[&[u8]], out: &mut Vec<u8>) {
    let hunks = lines::hunks(old, new);
    for group in hunks.chunk_by(|left, right| right.old.start - left.old.end <= 2 * CONTEXT) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let (lead, trail) = (first.old.start.min(CONTEXT), (old.len() - last.old.end).min(CONTEXT));
        let before = span(first.old.start - lead..last.old.end + trail);
        let after = span(first.new.start - lead..last.new.end + trail);
        out.extend(format!("@@ -{before} +{after} @@\n").bytes());
        let mut next = first.old.start - lead;
        for hunk in group {
            write_lines(b' ', &old[next..hunk.old.start], out);
            write_lines(b'-', &old[hunk.old.clone()], out);
            write_lines(b'+', &new[hunk.new.clone()], out);
            next = hunk.old.end;
        }
        write_lines(b' ', &old[next..next + trail], out);
    }
}

fn span(lines: Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => lines.end.to_string(),
        length => format!("{},{length}", lines.start + 1),
    }
}

fn write_lines(sign: u8, lines: &[&[u8]], out: &mut Vec<u8>) {
    for line in lines {
        out.push(sign);
        out.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            out.extend_from_slice(b"\n\\ No newline at end of file\n");
        }
    }
}
