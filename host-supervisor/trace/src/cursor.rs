//! What a destination is owed, on disk: one file for each trace that it does not have in full.
//!
//! `v1/DESTINATION/TASK-SEQ` starts with a line of twenty digits: the last event whose spans were
//! delivered. If the task has been removed, the trace's events follow, one to a line. Whoever holds
//! the file's lock sends the trace, and deletes the file when it is through.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, BufRead, BufReader, BufWriter, ErrorKind, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use skep_shared::{event::Event, id::TaskId};

/// The folder of this format. A later one gets another, and so is left alone.
const VERSION: &str = "v1";

const DIGITS: usize = 20;
const EVENTS_START: SeekFrom = SeekFrom::Start(DIGITS as u64 + 1);

/// The event that starts a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub task: TaskId,
    pub seq: u64,
}

/// One destination's folder.
#[derive(Clone, Debug)]
pub struct Cursors(PathBuf);

/// The right to send one trace. The kernel takes it back when its holder dies.
pub struct Cursor {
    pub place: Place,
    /// The last event whose spans were delivered.
    pub sent: u64,
    file: File,
    path: PathBuf,
}

/// Takes the events of a task that is about to be removed.
pub struct Copy(BufWriter<File>);

impl Cursors {
    pub fn new(root: &Path, destination: &str) -> Self {
        Self(root.join(VERSION).join(destination))
    }

    /// Notes that a trace is owed. One that is owed already keeps its cursor.
    pub fn add(&self, place: Place) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        match File::create_new(self.path(place)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            file => write_cursor(&file?, 0),
        }
    }

    /// Makes the additions so far outlast a power cut.
    pub fn sync(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }

    /// The traces that are owed, those left alone for longest first.
    pub fn list(&self) -> Vec<Place> {
        let describe = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (task, seq) = name.to_str()?.split_once('-')?;
            let place = Place { task: task.parse().ok()?, seq: seq.parse().ok()? };
            Some((entry.metadata().ok()?.modified().ok()?, place))
        };
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut owed: Vec<_> = entries.filter_map(describe).collect();
        owed.sort_unstable();
        owed.into_iter().map(|(_, place)| place).collect()
    }

    /// `None` if another is sending that trace, or has sent it.
    pub fn claim(&self, place: Place) -> io::Result<Option<Cursor>> {
        let Some(file) = self.open(place)? else { return Ok(None) };
        match file.try_lock() {
            Ok(()) if file.metadata()?.nlink() > 0 => {}
            Ok(()) | Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // A cursor that a power cut spoiled starts again, which only repeats spans.
        let mut digits = [0; DIGITS];
        file.read_exact_at(&mut digits, 0).ok();
        let sent = str::from_utf8(&digits).ok().and_then(|it| it.parse().ok()).unwrap_or(0);
        Ok(Some(Cursor { place, sent, file, path: self.path(place) }))
    }

    /// `None` if that trace has been sent. This needs no lock: the copy is read only once the
    /// journal has lost the task.
    pub fn copy(&self, place: Place) -> io::Result<Option<Copy>> {
        let Some(mut file) = self.open(place)? else { return Ok(None) };
        file.seek(EVENTS_START)?;
        Ok(Some(Copy(BufWriter::new(file))))
    }

    fn open(&self, place: Place) -> io::Result<Option<File>> {
        match File::options().read(true).write(true).open(self.path(place)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => file.map(Some),
        }
    }

    fn path(&self, place: Place) -> PathBuf {
        self.0.join(format!("{}-{}", place.task, place.seq))
    }
}

impl Cursor {
    pub fn advance(&mut self, sent: u64) -> io::Result<()> {
        self.sent = sent;
        write_cursor(&self.file, sent)
    }

    /// Puts it last in the list, so that a trace that always fails holds up no other.
    pub fn postpone(&self) -> io::Result<()> {
        self.file.set_modified(SystemTime::now())
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }

    /// The events that were copied here.
    pub fn copied(&self) -> io::Result<impl Iterator<Item = Event> + Send + use<>> {
        let mut file = self.file.try_clone()?;
        file.seek(EVENTS_START)?;
        Ok(BufReader::new(file).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok()))
    }
}

impl Copy {
    pub fn add(&mut self, event: &Event) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, event)?;
        self.0.write_all(b"\n")
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.into_inner()?.sync_data()
    }
}

fn write_cursor(file: &File, sent: u64) -> io::Result<()> {
    file.write_all_at(format!("{sent:0DIGITS$}\n").as_bytes(), 0)
}
