//! Processes on the host, as `/proc` shows them.

use std::{fs, path::Path};

use rustix::process::{Pid, Signal, kill_process};

/// A live process.
#[derive(Clone, Debug)]
pub struct Process {
    /// Its id.
    pub pid: i32,
    /// Its program's name, which the kernel cuts to 15 bytes.
    pub name: String,
    parent: i32,
    started: u64,
}

impl Process {
    pub(crate) fn find(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split(' ').collect();
        let (parent, started) = (fields.get(1)?.parse().ok()?, fields.get(19)?.parse().ok()?);
        (fields[0] != "Z").then(|| Self { pid, name: name.to_owned(), parent, started })
    }

    pub(crate) fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").expect("/proc").flatten();
        entries.filter_map(|entry| Self::find(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// Its children, theirs, and so on.
    pub fn descendants(&self) -> Vec<Self> {
        let all = Self::all();
        let (mut found, mut parents) = (Vec::new(), vec![self.pid]);
        while let Some(parent) = parents.pop() {
            let children = all.iter().filter(|process| process.parent == parent);
            parents.extend(children.clone().map(|child| child.pid));
            found.extend(children.cloned());
        }
        found
    }

    /// Whether it still runs, and its id has not passed to another.
    pub fn is_alive(&self) -> bool {
        Self::find(self.pid).is_some_and(|now| now.started == self.started)
    }

    /// Signals it, unless it has ended.
    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid).filter(|_| self.is_alive()) {
            let _ = kill_process(pid, signal);
        }
    }

    /// A field of its `/proc/PID/status`, such as `Uid` or `Seccomp`.
    #[track_caller]
    pub fn status(&self, field: &str) -> String {
        self.try_status(field).expect("a field of a live process's status")
    }

    fn try_status(&self, field: &str) -> Option<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Some(value?.trim().to_owned())
    }

    /// The most memory that it has had resident, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.try_peak_memory().expect("a live process")
    }

    /// The same, unless it has ended.
    pub fn try_peak_memory(&self) -> Option<u64> {
        Some(self.try_status("VmHWM")?.trim_end_matches(" kB").parse::<u64>().ok()? * 1024)
    }

    /// Whether the file name in its first argument begins with `program`. The vsock device runs
    /// from a descriptor, so its [`name`](Self::name) is a number.
    pub fn runs(&self, program: &str) -> bool {
        let arguments = fs::read_to_string(format!("/proc/{}/cmdline", self.pid));
        let arguments = arguments.unwrap_or_default();
        let name = arguments.split('\0').next().and_then(|path| path.rsplit('/').next());
        name.is_some_and(|name| name.starts_with(program))
    }

    /// Whether its arguments, working folder or open files lie under `folder`.
    pub(crate) fn uses(&self, folder: &Path) -> bool {
        let own = Path::new("/proc").join(self.pid.to_string());
        let arguments = fs::read(own.join("cmdline")).unwrap_or_default();
        let files = fs::read_dir(own.join("fd")).into_iter().flatten().flatten();
        let mut links = files.map(|file| file.path()).chain([own.join("cwd")]);
        String::from_utf8_lossy(&arguments).contains(&*folder.to_string_lossy())
            || links.any(|link| fs::read_link(link).is_ok_and(|to| to.starts_with(folder)))
    }
}
