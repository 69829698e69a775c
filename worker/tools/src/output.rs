//! Output of any length in flat memory: the head and tail for the model, the whole in a file.

use std::{
    io::{self, Write},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, Dir};

use crate::{
    escape,
    files::{Draft, open},
};

/// The most that is saved of one output.
const FILE_BYTES: u64 = 64 << 20;

/// Older outputs are deleted when a new one finds more than this in the folder.
const FOLDER_BYTES: u64 = 192 << 20;

/// Collects one output.
pub struct Capture {
    room: usize,
    folder: PathBuf,
    /// The first `room` bytes.
    head: Vec<u8>,
    /// At least the last `room` bytes.
    tail: Vec<u8>,
    total: u64,
    /// Begun when the output outgrows `head`.
    saved: Option<io::Result<Draft>>,
}

impl Capture {
    pub fn new(room: usize, folder: PathBuf) -> Self {
        Self { room, folder, head: Vec::new(), tail: Vec::new(), total: 0, saved: None }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.head.len() + bytes.len() > self.room {
            let left = usize::try_from(FILE_BYTES.saturating_sub(self.total)).unwrap_or(usize::MAX);
            let saved = self.take_saved();
            self.saved =
                Some(saved.and_then(|draft| append(draft, &bytes[..bytes.len().min(left)])));
        }
        self.total += bytes.len() as u64;
        self.head.extend(&bytes[..bytes.len().min(self.room - self.head.len())]);
        self.tail.extend(&bytes[bytes.len().saturating_sub(self.room)..]);
        if self.tail.len() > 2 * self.room {
            self.tail.drain(..self.tail.len() - self.room);
        }
    }

    pub fn push_line(&mut self, line: &str) {
        if !self.is_empty() {
            self.push(b"\n");
        }
        self.push(line.as_bytes());
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0
    }

    /// The output, or its two ends around a notice of what is missing and where to find it.
    pub fn finish(mut self) -> String {
        if escape::fitting(&self.head, self.room) as u64 == self.total {
            return escape::text(&self.head);
        }
        let saved = self.take_saved();
        let head = &self.head[..escape::fitting(&self.head, self.room / 2)];
        let tail = escape::fitting_end(&self.tail, self.room / 2);
        let (head, tail) = whole_lines(head, tail);
        let omitted = self.total - (head.len() + tail.len()) as u64;

        let name = format!("{:016x}.txt", fingerprint([head, tail, &self.total.to_le_bytes()]));
        let path = escape::path(&self.folder.join(&name));
        let whereabouts = match saved.and_then(|draft| draft.publish(name.as_ref())) {
            Ok(()) if self.total <= FILE_BYTES => format!("the whole output is in {path}"),
            Ok(()) => format!("the first {} MiB are in {path}", FILE_BYTES >> 20),
            Err(error) => format!("they could not be saved: {error}"),
        };
        let (head, tail) = (escape::text(head), escape::text(tail));
        let head = head.strip_suffix('\n').unwrap_or(&head);
        format!("{head}\n[... {omitted} bytes omitted; {whereabouts} ...]\n{tail}")
    }

    fn take_saved(&mut self) -> io::Result<Draft> {
        self.saved.take().unwrap_or_else(|| append(begin(&self.folder)?, &self.head))
    }
}

fn begin(folder: &Path) -> io::Result<Draft> {
    let folder = open::folder_or_create(folder)?;
    evict(&folder)?;
    Draft::new(folder)
}

/// A failure drops the draft, which gives its space back.
fn append(draft: Draft, bytes: &[u8]) -> io::Result<Draft> {
    draft.file().write_all(bytes).map(|()| draft)
}

fn evict(folder: &OwnedFd) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_owned();
        if let Ok(stat) = rustix::fs::statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW) {
            files.push(((stat.st_mtime, stat.st_mtime_nsec), stat.st_size.unsigned_abs(), name));
        }
    }
    files.sort_unstable();
    let mut kept = 0_u64;
    for (_, size, name) in files.into_iter().rev() {
        kept = kept.saturating_add(size);
        if kept > FOLDER_BYTES {
            // This fails for folders, which are not ours.
            let _ = rustix::fs::unlinkat(folder, &name, AtFlags::empty());
        }
    }
    Ok(())
}

/// Moves both cuts to the end of a line, where that costs less than half of what is shown.
fn whole_lines<'a>(head: &'a [u8], tail: &'a [u8]) -> (&'a [u8], &'a [u8]) {
    let end = memchr::memrchr(b'\n', head).filter(|&end| end >= head.len() / 2);
    let start = memchr::memchr(b'\n', tail).filter(|&start| start < tail.len() / 2);
    (end.map_or(head, |end| &head[..=end]), start.map_or(tail, |start| &tail[start + 1..]))
}

/// FNV-1a. Unlike the standard hasher it is the same in every build, as a replay needs.
fn fingerprint(parts: [&[u8]; 3]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    parts.into_iter().flatten().fold(0xcbf2_9ce4_8422_2325, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_stays_flat_and_the_way_output_arrives_does_not_matter() {
        let folder = tempfile::tempdir().unwrap();
        let output = "é\n".repeat(20_000);
        let results = [1, 7, 999, 60_000].map(|piece| {
            let mut capture = Capture::new(1000, folder.path().to_owned());
            for piece in output.as_bytes().chunks(piece) {
                capture.push(piece);
                assert!(capture.head.len() + capture.tail.len() <= 3000);
            }
            capture.finish()
        });
        assert!(results.iter().all(|result| *result == results[0]));
        let saved: Vec<_> = folder.path().read_dir().unwrap().collect();
        let [Ok(saved)] = &saved[..] else { panic!("{saved:?}") };
        assert_eq!(std::fs::read_to_string(saved.path()).unwrap(), output);
    }

    #[test]
    fn old_outputs_make_way_for_new_ones() {
        let folder = tempfile::tempdir().unwrap();
        let old = folder.path().join("old.txt");
        std::fs::File::create(&old).unwrap().set_len(FOLDER_BYTES + 1).unwrap();
        Capture::new(10, folder.path().to_owned()).push(&[b'x'; 20]);
        assert!(!old.exists());
    }
}
