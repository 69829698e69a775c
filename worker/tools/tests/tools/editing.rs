//! `edit_file` and `write_file`.

use serde_json::{Value, json};

use crate::{Bench, assert_has};

fn edit(old: &str, new: &str) -> Value {
    json!({ "file_path": "file", "old_string": old, "new_string": new })
}

async fn edited(content: impl AsRef<[u8]>, old: &str, new: &str) -> Vec<u8> {
    let bench = Bench::new();
    bench.put("file", content);
    bench.ok("edit_file", edit(old, new)).await;
    bench.get("file")
}

async fn refused(content: impl AsRef<[u8]>, old: &str, new: &str) -> String {
    let bench = Bench::new();
    bench.put("file", &content);
    let text = bench.error("edit_file", edit(old, new)).await;
    assert_eq!(bench.get("file"), content.as_ref());
    text
}

#[tokio::test]
async fn line_endings_stay_when_the_model_writes_plain_newlines() {
    assert_eq!(edited("a\r\nb\r\nc\r\n", "a\nb", "1\n2\n3").await, b"1\r\n2\r\n3\r\nc\r\n");
    assert_eq!(edited("a\r\nb", "b", "1\n2").await, b"a\r\n1\r\n2");
    assert_eq!(edited("a\r\nb\r\nc", "\nb", "").await, b"a\r\nc");
    assert_eq!(edited("a\nb\r\nc\nd\r\n", "b\nc\n", "B\nC\n").await, b"a\nB\r\nC\nd\r\n");
    assert_eq!(edited("a\rb\rc\r", "a\nb", "1\n2").await, b"1\r2\rc\r");
    assert_eq!(edited("a", "a", "1\n2").await, b"1\n2");
}

#[tokio::test]
async fn a_spelled_out_carriage_return_changes_the_ending() {
    assert_eq!(edited("a\r\nb\r\n", "a\r\n", "a\n").await, b"a\nb\r\n");
}

#[tokio::test]
async fn a_latin_1_byte_survives_and_can_be_matched_as_it_is_shown() {
    assert_eq!(edited(b"caf\xe9\nx\n", "x", "y").await, b"caf\xe9\ny\n");
    assert_eq!(edited(b"caf\xe9\n", r"caf\xe9", r"th\xe9").await, b"th\xe9\n");
    assert_eq!(edited(b"\xe9 x", "x", r"'\xff'").await, b"\xe9 '\\xff'");
}

#[tokio::test]
async fn marks_and_utf_16_stay() {
    assert_eq!(edited("\u{feff}a\n", "a", "b").await, "\u{feff}b\n".as_bytes());
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let saved = |text: &str| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        let after = edited(saved("\u{feff}é\r\n🐝\r\n"), "é\n🐝", "ü\n🍯").await;
        assert_eq!(after, saved("\u{feff}ü\r\n🍯\r\n"));
    }
    assert_has(&refused(b"\xff\xfea\0\0\xd8", "a", "b").await, "damaged UTF-16");
}

#[tokio::test]
async fn links_and_mode_survive_an_edit() {
    let bench = Bench::new();
    bench.put("bin/real", "old old");
    bench.sh("chmod 751 bin/real; ln -s real bin/hop; ln -s bin/hop file").await;
    bench.ok("edit_file", edit("old old", "newer")).await;
    let state = "stat -c %a bin/real; readlink file; cat bin/real; ls -A bin";
    assert_eq!(bench.sh(state).await, "751\nbin/hop\nnewerhop\nreal\n[exit status 0]");

    bench.sh("ln bin/real twin").await;
    bench.ok("edit_file", edit("newer", "new")).await;
    assert_eq!(bench.get("twin"), b"new");
}

#[tokio::test]
async fn a_miss_says_why_and_shows_the_nearest_lines() {
    let code = "import os\n\ndef total(items):\n\treturn sum(items)\n\nprint(1)\n";
    let text = refused(code, "def total(items):\n    return sum(items)", "x = 0").await;
    assert_has(&text, "only in white space");
    assert_has(&text, "3\tdef total(items):\n4\t\treturn sum(items)");
    assert_has(&refused(code, "def totals(item):", "x = 0").await, "3\tdef total(items):");
    assert_has(&refused(code, "1\timport os", "x = 0").await, "line numbers");
    assert_has(&refused(code, "print(0)", "print(1)").await, "made already");
    assert_has(&refused(code, "zzzz", "x = 0").await, "Nothing like it");
    assert_has(&refused(code, "", "x").await, "is empty");
}

#[tokio::test]
async fn several_matches_need_replace_all() {
    assert_has(&refused("x\ny\nx\n", "x", "z").await, "2 times, at lines 1, 3");
    assert_has(&refused("aaa", "aa", "b").await, "2 times");

    let bench = Bench::new();
    bench.put("file", "x\r\ny\r\nx\r\n");
    let mut all = edit("x\n", "z\n");
    all["replace_all"] = true.into();
    assert_eq!(bench.ok("edit_file", all).await, "Replaced 2 occurrences in ~/file");
    assert_eq!(bench.get("file"), b"z\r\ny\r\nz\r\n");
}

#[tokio::test]
async fn writing_makes_folders_overwrites_and_follows_a_dangling_link() {
    let bench = Bench::new();
    bench.sh("ln -s a/b/c link").await;
    for (path, content) in [("link", "first and longer"), ("a/b/c", "second\r\n")] {
        bench.ok("write_file", json!({ "file_path": path, "content": content })).await;
        assert_eq!(bench.get("a/b/c"), content.as_bytes());
    }
}

#[tokio::test]
async fn what_is_not_a_file_is_not_overwritten() {
    let bench = Bench::new();
    bench.sh("mkfifo pipe; mkdir folder; ln -s loop loop").await;
    for (path, why) in [("pipe", "pipe, socket"), ("folder", "a folder"), ("loop", "circle")] {
        let text = bench.error("write_file", json!({ "file_path": path, "content": "" })).await;
        assert_has(&text, why);
    }
}
