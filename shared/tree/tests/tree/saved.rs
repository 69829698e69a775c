//! What the host does with an input and its changes.

use std::{fs::File, io::Write, os::unix::fs::MetadataExt};

use skep_tree::{Caps, Policy, Reason, Saved, Strategy, write_changes};

use crate::{
    folder::{Folder, Item, UPHEAVAL, ZOO, forged},
    pack::unpacked,
};

fn open(input: &[u8], changes: &[u8]) -> skep_tree::Result<Saved> {
    let file = |bytes| -> Option<File> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        Some(file)
    };
    Saved::from_files(file(input), file(changes), Caps::default())
}

/// What the host holds once `input` has become `workspace`.
pub fn saved(input: &Folder, workspace: &Folder) -> Saved {
    let (tar, mut changes) = (input.packed(), Vec::new());
    write_changes(&workspace.tree(), &workspace.changes_from(&unpacked(&tar)), &mut changes)
        .unwrap();
    open(&tar, &changes).unwrap()
}

/// Sends `input` to a task that runs `script`.
fn task(input: &Folder, script: &str) -> (Saved, Folder) {
    let workspace = unpacked(&input.packed()).fork(script);
    (saved(input, &workspace), workspace)
}

#[test]
fn the_final_workspace_comes_back_as_a_tar_a_folder_or_a_merge() {
    let input = Folder::new(ZOO);
    let (saved, workspace) = task(&input, &format!("{UPHEAVAL} truncate -s 1M binary"));
    let (mut tar, out) = (Vec::new(), Folder::empty());
    saved.write_tar(&mut tar).unwrap();
    assert!(saved.extract(&out.tree()).unwrap().omitted.is_empty());
    assert!(saved.apply(&input.tree(), &Policy::default()).unwrap().applied);
    for copy in [unpacked(&tar), out, input] {
        assert!(copy.listing() == workspace.listing());
        assert_eq!(copy.hard_links(), workspace.hard_links());
    }
}

#[test]
fn later_changes_apply_over_earlier_ones_that_they_rewrite_or_undo() {
    let input = Folder::new("echo 0 > again; echo 0 > undone; echo 0 > once");
    let edits = "echo 1 > again; echo 1 > undone; echo 1 > once; echo 1 > passing";
    let (earlier, workspace) = task(&input, edits);
    let workspace = workspace.fork("echo 2 > again; echo 0 > undone; rm passing");
    let rest = saved(&input, &workspace).since(&earlier).unwrap();
    let paths: Vec<_> = rest.changes().iter().map(|change| change.path.to_string()).collect();
    assert_eq!(paths, ["again", "passing", "undone"]);
    for step in [earlier, rest] {
        assert!(step.apply(&input.tree(), &Policy::default()).unwrap().applied);
    }
    assert!(input.listing() == workspace.listing());
}

#[test]
fn a_hard_link_keeps_its_data_when_its_first_name_is_replaced() {
    let (saved, workspace) = task(&Folder::new("echo old > a; ln a b"), "rm a; echo new > a");
    let out = Folder::empty();
    saved.extract(&out.tree()).unwrap();
    assert_eq!(out.listing(), workspace.listing());
}

#[test]
fn git_applies_the_diff() {
    let input = Folder::new(ZOO);
    let noise =
        r"mkdir .git __pycache__; echo x | tee .git/HEAD __pycache__/x; printf '\0' > tool1";
    let (saved, _) = task(&input, &format!("{UPHEAVAL} {noise}"));
    let (mut diff, expected) = (Vec::new(), input.fork(UPHEAVAL));
    saved.write_diff(&mut diff).unwrap();
    assert!(String::from_utf8_lossy(&diff).contains("Binary files /dev/null and b/tool1 differ"));
    std::fs::write(input.path().join("diff"), diff).unwrap();
    input.sh("git apply diff; rm diff");
    let files = |folder: &Folder| {
        let items = folder.listing().into_iter();
        items.filter(|(_, item)| !matches!(item, Item::Folder(_))).collect::<Vec<_>>()
    };
    assert_eq!(files(&input), files(&expected));
}

#[test]
fn apply_keeps_the_users_edits_or_changes_nothing() {
    let user = Folder::new("seq 9 > a; seq 20 > b");
    let (saved, _) = task(&user, "sed -i 1s/.*/task/ a b; touch new");
    let clashing = user.fork("sed -i 1s/.*/user/ b");
    let before = clashing.listing();
    let merge = saved.apply(&clashing.tree(), &Policy::default()).unwrap();
    assert_eq!((merge.applied, &*merge.conflicts[0].regions[0].ours), (false, "user\n"));
    assert_eq!(clashing.listing(), before);

    user.sh("sed -i 9s/.*/user/ a; mv b renamed");
    for _ in 0..2 {
        assert!(saved.apply(&user.tree(), &Policy::default()).unwrap().applied);
        assert_eq!(
            user.sh("ls; sed -n '1p;9p' a; head -1 renamed"),
            "a\nnew\nrenamed\ntask\nuser\ntask\n"
        );
    }
}

#[test]
fn apply_never_replaces_or_removes_what_was_left_out() {
    let user =
        Folder::new("mkdir d e; echo x.log > .gitignore; echo mine | tee .env d/.env e/.env x.log");
    let (saved, _) = task(&user, "rmdir d e; echo task | tee .env e x.log");
    assert!(!saved.apply(&user.tree(), &Policy::default()).unwrap().applied);
    let merge = saved.apply(&user.tree(), &Strategy::Theirs.into()).unwrap();
    assert_eq!(user.sh("cat .env d/.env e/.env x.log | uniq; cat .env.theirs"), "mine\ntask\n");
    assert_eq!(merge.omitted.listed[0].reason, Reason::KeptOurs);
}

#[test]
fn apply_writes_nothing_into_git_through_a_link_or_with_setuid() {
    let user = Folder::new("mkdir -p .git d/.git sub; echo mine | tee .git/config d/.git/config");
    let (saved, _) =
        task(&user, "rm -r d; echo task | tee .git/config sub/file tool; chmod 6755 tool");
    let outside = Folder::empty();
    user.sh(&format!("rmdir sub; ln -s '{}' sub", outside.path().display()));
    let merge = saved.apply(&user.tree(), &Strategy::Markers.into()).unwrap();
    assert_eq!((merge.omitted.count, &*outside.names()), (2, ""));
    assert_eq!(user.sh("cat .git/config d/.git/config sub.theirs/file"), "mine\nmine\ntask\n");
    assert_eq!(user.stat("tool").mode() & 0o7777, 0o755);
}

#[test]
fn forged_or_unknown_changes_are_refused() {
    let input = Folder::new("ln -s / root").packed();
    let label = (b'V', "skep-changes 1", "");
    assert!(open(&input, &forged(&[label, (b'0', "a", "x")])).is_ok());
    for changes in [
        forged(&[(b'V', "skep-changes 2", "")]),
        forged(&[(b'0', "a", "x")]),
        forged(&[label, (b'0', "root/x", "x")]),
        forged(&[label, (b'3', "../x", "")]),
        forged(&[label, (b'0', "a", "x")])[..1025].to_vec(),
    ] {
        assert!(open(&input, &changes).unwrap_err().is_bad_input());
    }
}
