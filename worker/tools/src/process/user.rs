//! The users of a cell, by its own `/etc/passwd` and `/etc/group`.

use std::{collections::BTreeMap, io, path::Path};

use rustix::{
    io::Errno,
    process::{Gid, Uid},
    thread,
};

use crate::files::open;

/// Who a command or a transfer acts as.
#[derive(Clone, Debug, PartialEq)]
pub struct User {
    /// Its id.
    pub uid: Uid,
    /// Its first group.
    pub gid: Gid,
    groups: Vec<Gid>,
    name: String,
    home: String,
}

impl User {
    /// Looks up `NAME` or `UID`, with an optional `:GROUP` or `:GID`.
    pub(crate) fn find(wanted: &str) -> io::Result<Self> {
        Self::find_in(Path::new("/"), wanted)
    }

    /// The same, among the users of another root.
    pub fn find_in(root: &Path, wanted: &str) -> io::Result<Self> {
        let read = |path: &str| {
            let bytes = open::file(&root.join(path)).and_then(open::read_whole).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        Self::among(wanted, &read("etc/passwd"), &read("etc/group"))
            .map_err(|why| io::Error::new(io::ErrorKind::InvalidInput, why))
    }

    /// Makes the calling thread this user, for good. It neither allocates nor locks.
    pub fn assume(&self) -> Result<(), Errno> {
        thread::set_thread_groups(&self.groups)?;
        thread::set_thread_res_gid(self.gid, self.gid, self.gid)?;
        thread::set_thread_res_uid(self.uid, self.uid, self.uid)
    }

    /// Does `work` as this user. That takes a new thread, since none gets its rights back.
    pub(crate) fn act<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        std::thread::scope(|scope| {
            let acting = || self.assume().map(|()| work());
            let ended = std::thread::Builder::new().spawn_scoped(scope, acting)?.join();
            Ok(ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
        })
    }

    /// Puts its own `HOME` and `USER` in the place of root's. Other values were chosen, and stay.
    pub fn introduce(&self, env: &mut BTreeMap<String, String>) {
        for (name, roots, own) in [("HOME", "/root", &self.home), ("USER", "root", &self.name)] {
            if env.get(name).is_none_or(|value| value == roots) {
                env.insert(name.to_owned(), own.clone());
            }
        }
    }

    /// As in a container, a number needs no entry, and then has root's group.
    fn among(wanted: &str, passwd: &str, group: &str) -> Result<Self, String> {
        let (user, own_group) =
            wanted.split_once(':').map_or((wanted, None), |(a, b)| (a, Some(b)));
        let (name, uid, gid, home) = match entry(passwd, user).as_deref() {
            Some(&[name, _, uid, gid, _, home, ..]) => (name, uid, gid, home),
            _ if user == "root" => (user, "0", "0", "/root"),
            _ => (user, user, "0", "/"),
        };
        let uid = id(uid).ok_or_else(|| format!("there is no user {user:?} in /etc/passwd"))?;
        let gid = own_group.map_or(gid, |own| entry(group, own).map_or(own, |fields| fields[2]));
        let gid = id(gid).ok_or_else(|| format!("there is no group {gid:?} in /etc/group"))?;
        let joined = entries(group).filter(|fields| {
            own_group.is_none() && fields[3].split(',').any(|member| member == name)
        });
        let groups = [gid].into_iter().chain(joined.filter_map(|fields| id(fields[2])));
        Ok(Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups: groups.map(Gid::from_raw).collect(),
            name: name.to_owned(),
            home: home.to_owned(),
        })
    }
}

/// The lines of either file. Each has at least four fields, with a name first and an id third.
fn entries(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().map(|line| line.split(':').collect::<Vec<_>>()).filter(|fields| fields.len() >= 4)
}

fn entry<'a>(file: &'a str, name_or_id: &str) -> Option<Vec<&'a str>> {
    entries(file).find(|fields| fields[0] == name_or_id || fields[2] == name_or_id)
}

/// To the kernel the last id means "no change", which would leave a command root.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(wanted: &str) -> Result<(u32, Vec<u32>, String), String> {
        let (passwd, group) =
            ("odd\nann:x:7:8::/home/ann:/bin/sh\n", "staff:x:50:bob,ann\nw:x:9:\n");
        let user = User::among(wanted, passwd, group)?;
        Ok((user.uid.as_raw(), user.groups.iter().map(|gid| gid.as_raw()).collect(), user.home))
    }

    #[test]
    fn users_and_groups_go_by_name_or_number() {
        for wanted in ["ann", "7"] {
            assert_eq!(find(wanted), Ok((7, vec![8, 50], "/home/ann".into())));
        }
        assert_eq!(find("ann:w"), Ok((7, vec![9], "/home/ann".into())));
        assert_eq!(find("1000:1001"), Ok((1000, vec![1001], "/".into())));
        assert_eq!(find("root"), Ok((0, vec![0], "/root".into())));
        for unknown in ["bob", "ann:none", "", "ann:", "4294967295", "-1"] {
            assert!(find(unknown).unwrap_err().starts_with("there is no"), "{unknown}");
        }
    }
}
