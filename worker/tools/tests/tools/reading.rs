//! `read_file`.

use std::{fs::File, os::fd::AsRawFd};

use serde_json::json;

use crate::{Bench, assert_has, call, word_after};

#[tokio::test]
async fn text_reads_the_same_however_it_was_saved() {
    let bench = Bench::new();
    let saved: [&[u8]; 4] =
        [b"a\nb", b"\xef\xbb\xbfa\r\nb\r\n", b"\xff\xfea\0\r\0\n\0b\0", b"a\rb\r"];
    for content in saved {
        bench.put("file", content);
        assert_eq!(bench.ok("read_file", json!({ "file_path": "file" })).await, "1\ta\n2\tb");
    }
}

#[tokio::test]
async fn a_page_says_where_the_next_one_starts() {
    let bench = Bench::new();
    bench.put("file", b"a\n\ncaf\xe9\nd\n");
    bench.put("empty", "");
    let page = |offset| json!({ "file_path": "file", "offset": offset, "limit": 2 });
    let text = bench.ok("read_file", page(1)).await;
    assert_eq!(text, "2\t\n3\tcaf\\xe9\n[More follows: continue with offset=3]");
    assert_eq!(bench.ok("read_file", page(3)).await, "4\td");
    assert_has(&bench.error("read_file", page(4)).await, "past the end, which is at 4");
    assert_has(&bench.ok("read_file", json!({ "file_path": "empty" })).await, "empty");
}

#[tokio::test]
async fn every_byte_of_a_two_megabyte_line_is_reachable() {
    let bench = Bench::new();
    let long: String = (0..240_000).map(|number| format!("{number}é,")).collect();
    bench.put("file", format!("first\r\n{long}\r\nlast\r\n"));
    let page = |offset: &str| json!({ "file_path": "file", "offset": offset });

    let first = bench.ok("read_file", page("0")).await;
    assert_has(&first, "[Line 2 is cut");
    let after = word_after(&first, "pass over it with offset=").unwrap();
    assert_eq!(bench.ok("read_file", page(after)).await, "3\tlast");

    let (mut seen, mut next) = (String::new(), Some("0".to_owned()));
    while let Some(offset) = next {
        let text = bench.ok("read_file", page(&offset)).await;
        seen.extend(text.lines().filter_map(|row| Some(row.split_once('\t')?.1)));
        next = word_after(&text, "continue with offset=").map(String::from);
    }
    assert!(seen == format!("first{long}last"));
}

#[tokio::test]
async fn pictures_go_only_to_models_that_take_them() {
    let png = b"\x89PNG\r\n\x1a\n\0\0\0\r";
    let arguments = json!({ "file_path": "plot" });
    let [blind, seeing] = [false, true].map(|vision| Bench::with(|it| it.vision = vision));
    blind.put("plot", png);
    seeing.put("plot", png);
    assert_has(&blind.error("read_file", arguments.clone()).await, "does not take images");
    let image = seeing.run(&call("read_file", arguments), |_| {}).await.image.unwrap();
    assert_eq!((&*image.media_type, &*image.data), ("image/png", "iVBORw0KGgoAAAAN"));
}

#[tokio::test]
async fn what_is_not_text_is_refused_without_hanging() {
    let bench = Bench::new();
    bench.put("binary", b"a\0b");
    bench.sh("mkfifo pipe").await;
    for (path, why) in [
        ("binary", "is binary"),
        ("pipe", "pipe, socket or device"),
        ("/dev/zero", "pipe, socket or device"),
        (".", "use ls"),
        ("missing", "~/missing: No such file"),
    ] {
        assert_has(&bench.error("read_file", json!({ "file_path": path })).await, why);
    }
}

#[tokio::test]
async fn the_agents_own_descriptors_and_memory_are_out_of_reach() {
    let bench = Bench::new();
    bench.put("held/secret", "kept");
    let held = File::open(bench.workspace.join("held")).unwrap();
    bench
        .sh(&format!("ln -s /proc/self/fd/{} fd; ln -s /proc/self/maps maps", held.as_raw_fd()))
        .await;
    for path in ["fd/secret", "maps"] {
        assert_has(&bench.error("read_file", json!({ "file_path": path })).await, "/proc");
        let write = json!({ "file_path": path, "content": "" });
        assert_has(&bench.error("write_file", write).await, "/proc");
    }
    assert_has(&bench.error("ls", json!({ "path": "fd" })).await, "/proc");
    assert_has(&bench.error("grep", json!({ "pattern": "kept", "path": "fd" })).await, "/proc");
    assert_eq!(bench.get("held/secret"), b"kept");
}

#[tokio::test]
async fn a_long_read_leaves_the_runtime_free_and_can_be_cancelled() {
    let bench = Bench::new();
    bench.put("huge", "text\n".repeat(2000));
    bench.sh("truncate -s 1T huge").await;
    let read = bench.error("read_file", json!({ "file_path": "huge", "offset": u64::MAX }));
    let cancel = async {
        bench.sh("true").await;
        bench.cancel.cancel();
    };
    assert_has(&tokio::join!(read, cancel).0, "cancelled");
}
