//! `ls`, `glob` and `grep`.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use serde_json::json;

use crate::{Bench, assert_has};

fn project() -> Bench {
    let bench = Bench::new();
    bench.put("main.py", "run(1)\r\nrun(2)\r\n");
    bench.put("src/lib.py", "def run(n):\n");
    bench.put("src/notes.txt", b"\xff\xfer\0u\0n\0");
    bench.put("src/blob", "run\0");
    bench.put(".git/hook.py", "run");
    bench
}

#[tokio::test]
async fn ls_marks_folders_and_links() {
    let bench = project();
    bench.sh("ln -s src link").await;
    let text = bench.ok("ls", json!({ "path": "." })).await;
    assert_eq!(text, "~/.git/\n~/link -> src\n~/main.py\n~/src/");
    assert_has(&bench.ok("ls", json!({ "path": "link" })).await, "~/link/lib.py");
    assert_has(&bench.error("ls", json!({ "path": "nowhere" })).await, "No such file");
}

#[tokio::test]
async fn glob_goes_as_deep_as_its_pattern_and_ends_on_a_link_cycle() {
    let bench = project();
    bench.sh("ln -s .. src/up; ln -s self self; mkfifo src/.gitignore").await;
    let absolute = format!("{}/src/*.py", bench.workspace.display());
    for (pattern, found) in [
        ("*.py", "~/main.py"),
        ("**/*.py", "~/main.py\n~/src/lib.py"),
        ("./src/*.{py,txt}", "~/src/lib.py\n~/src/notes.txt"),
        (&absolute, "~/src/lib.py"),
        ("nowhere/**", "[No files match]"),
    ] {
        assert_eq!(bench.ok("glob", json!({ "pattern": pattern })).await, found);
    }
    assert_has(&bench.error("glob", json!({ "pattern": "[a" })).await, "unclosed");
}

#[tokio::test]
async fn grep_has_three_modes_and_takes_text_or_a_regex() {
    let bench = project();
    for (arguments, found) in [
        (json!({ "pattern": "run" }), "~/main.py\n~/src/lib.py\n~/src/notes.txt"),
        (json!({ "pattern": "run", "glob": "*.txt" }), "~/src/notes.txt"),
        (json!({ "pattern": "run(", "output_mode": "count" }), "~/main.py:2\n~/src/lib.py:1"),
        (json!({ "pattern": "run(2)", "output_mode": "content" }), "~/main.py:2:run(2)"),
        (json!({ "pattern": r"\d\)$", "path": "main.py" }), "~/main.py"),
        (json!({ "pattern": "walk" }), "[No matches]"),
    ] {
        assert_eq!(bench.ok("grep", arguments).await, found);
    }
}

#[tokio::test]
async fn grep_shows_the_part_of_a_long_line_that_matches() {
    let bench = Bench::new();
    bench.put("file", format!("{0}needle{0}", "é".repeat(500_000)));
    let text = bench.ok("grep", json!({ "pattern": "needle", "output_mode": "content" })).await;
    assert_has(&text, "éneedleé");
    assert!(text.len() < 500);
}

#[tokio::test]
async fn an_ignored_folder_is_named_and_can_still_be_searched() {
    let bench = Bench::new();
    bench.put(".gitignore", "\u{feff}build/\r\n");
    bench.put("a/build/out", "needle");
    let text = bench.ok("grep", json!({ "pattern": "needle" })).await;
    assert_has(&text, "[No matches]\n[Skipped 1 git-ignored or unreadable folder(s), such as ~/a/");
    let inside = json!({ "pattern": "needle", "path": "a/build" });
    assert_eq!(bench.ok("grep", inside).await, "~/a/build/out");
}

#[tokio::test]
async fn any_legal_name_is_listed_in_a_form_that_opens_it() {
    let bench = Bench::new();
    let names: [&[u8]; 4] = [b"caf\xe9", b"a\nb", br"x\xff", b" -*"];
    for name in names {
        fs::write(bench.workspace.join(OsStr::from_bytes(name)), "hi").unwrap();
    }
    let listing = bench.ok("glob", json!({ "pattern": "*" })).await;
    assert_eq!(listing.lines().count(), names.len());
    for path in listing.lines() {
        let path = path.strip_prefix("~/").unwrap();
        assert_eq!(bench.ok("read_file", json!({ "file_path": path })).await, "1\thi");
    }
}
