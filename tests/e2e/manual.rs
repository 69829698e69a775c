//! The manual's commands. Every `sh` block is run; one that needs a key, a server or the like is
//! marked `console`, and the command line's own tests parse it.

use std::{env, fs, os::unix::fs::symlink, path::PathBuf};

use skep_tests::*;

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(repository().join("docs")).expect("the manual");
    let docs = docs.map(|entry| entry.expect("a page").path());
    let mut pages: Vec<_> = docs.filter(|path| path.extension() == Some("md".as_ref())).collect();
    pages.sort();
    pages.push(repository().join("README.md"));
    pages
}

/// All the `sh` blocks of a page, as one script.
fn commands(page: &str) -> String {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix("sh\n")).collect()
}

/// A reader with `skep` on the path, a folder `project` and the examples.
fn reader(model: &Model) -> Skep {
    let skep = Skep::with(model);
    skep.write("project/README.md", "A project\n");
    symlink(repository().join("examples"), skep.path("examples")).expect("a new link");

    let bin = skep.root().join("bin");
    fs::create_dir(&bin).expect("a new folder");
    symlink(binary(), bin.join("skep")).expect("a new link");
    let path = format!("{}:{}", bin.display(), env::var("PATH").expect("PATH"));
    skep.env("PATH", path).env("SKEP_BIN", binary())
}

#[test]
fn the_commands_of_every_page_work() {
    // Whatever it is asked, it changes a file and says so.
    let model = Model::answering(|request| match request.results().as_slice() {
        [] => sh("echo noted >> notes.txt"),
        _ => say("Done"),
    });

    let mut runs = Vec::new();
    for page in pages() {
        let script = commands(&fs::read_to_string(&page).expect("a page"));
        if script.is_empty() {
            continue;
        }
        let mut skep = reader(&model);
        if script.contains("$ID") {
            let events = skep.run("Take notes").args(["--dir", "project"]).finish().completed();
            skep = skep.env("ID", text(&events[0]["task"]));
        }
        runs.push((page, skep.program("bash").args(["-euxo", "pipefail", "-c", &script]).finish()));
        skep.assert_no_process();
    }

    assert!(!runs.is_empty());
    runs.retain(|(_, run)| run.code != Some(0));
    assert!(runs.is_empty(), "{runs:#?}");
}
