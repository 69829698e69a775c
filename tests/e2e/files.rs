//! What stays out of a task, and what its files and words cannot do once they are back.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use skep_tests::*;

/// Sets a terminal's title.
const ESCAPE: &str = "\x1b]0;owned\x07";

#[test]
fn private_files_stay_home_and_what_comes_back_stays_in_its_folder() {
    let private = [".env", "id_rsa", "build.log", "notes/diary"];
    let model = Model::new([
        sh("find . -type f -not -name '.*ignore' -not -path './.git/*' | sort")
            .prints("./asked.key\n./poem"),
        sh("sed -i 1s/one/first/ poem; echo planted > .git/hooks/pre-commit
            mkdir linked; echo planted > linked/file; echo x > tool; chmod 4755 tool
            printf '\\033]0;owned\\007' | tee \"$(printf 'name\\033]0;owned\\007')\""),
        say(&format!("Done{ESCAPE}")),
    ]);
    let skep = Skep::with(&model);
    private.iter().for_each(|name| skep.write(format!("in/{name}"), "private-5d0e"));
    for (name, content) in [
        ("in/.gitignore", "*.log"),
        ("in/.skepignore", "diary"),
        ("in/.git/hooks/sample", ""),
        ("in/asked.key", ""),
        ("in/poem", "one\ntwo\nthree\nfour\n"),
        ("outside/kept", ""),
        ("out/kept", ""),
    ] {
        skep.write(name, content);
    }
    symlink("../outside", skep.path("out/linked")).unwrap();

    let run = ["run", "--dir=in", "--include=asked.key", "--out=out", "Edit"];
    let screen = skep.on_terminal(run).finish().ok();
    private.iter().for_each(|name| assert_has(&screen, name));
    assert_lacks(&screen, "\x1b]");
    skep.assert_never_stored("private-5d0e");
    assert_eq!(skep.read("out/linked/file"), "planted\n");
    assert!(!skep.path("out/.git/hooks/pre-commit").exists());
    assert_eq!(skep.path("out/tool").metadata().unwrap().permissions().mode() & 0o7000, 0);

    let tasks: Value = serde_json::from_str(&skep.command(["ls", "--json"]).finish().ok()).unwrap();
    let id = text(&tasks[0]["task"]);
    skep.write("in/poem", "uno\ntwo\nthree\nfour\n");
    skep.command(["apply", id, "--dir=in"]).finish().exited(1);
    assert!(!skep.path("in/tool").exists(), "a conflict changes nothing");

    skep.write("in/poem", "one\ntwo\nthree\nlast\n");
    symlink("../outside", skep.path("in/linked")).unwrap();
    let apply = ["apply", id, "--dir=in", "--conflicts=theirs"];
    for command in [&apply[..], &["diff", id], &["watch", id], &["audit", id]] {
        let screen = skep.on_terminal(command.iter().copied()).finish().ok();
        assert_has(&screen, "owned");
        assert_lacks(&screen, "\x1b]");
    }
    assert_eq!(skep.read("in/poem"), "first\ntwo\nthree\nlast\n");
    private.iter().for_each(|name| assert_eq!(skep.read(&format!("in/{name}")), "private-5d0e"));
    assert!(!skep.path("in/.git/hooks/pre-commit").exists());
    assert_eq!(fs::read_dir(skep.path("outside")).unwrap().count(), 1);
}
