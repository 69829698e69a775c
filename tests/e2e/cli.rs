//! The command line: what goes in, what comes back, and what a user sees meanwhile.

use std::{fs, process::Command};

use skep_tests::*;

#[test]
fn a_folder_goes_in_untouched_and_its_changes_come_back() {
    let model = Model::new([
        sh("echo two >> notes.txt; rm old.txt; mkdir new; ./hello > 'new/größe 1.txt'"),
        say("All changed."),
    ]);
    let skep = Skep::with(&model);
    skep.write("in/notes.txt", "one\n");
    skep.write("in/old.txt", "old\n");
    skep.write_program("in/hello", "#!/bin/sh\necho hello\n");
    let same = |a, b| on_host(Command::new("diff").args(["-r", a, b]).current_dir(skep.path("")));
    on_host(Command::new("cp").args(["-a", "in", "before"]).current_dir(skep.path("")));

    let run = skep.command(["run", "--dir", "in", "--out", "out", "Change it"]).finish().exited(0);
    assert_eq!(run.stdout, "All changed.\n");
    assert_has(&run.stderr, "execute");
    assert_lacks(&run.stderr, "\x1b");
    assert!(run.stderr.contains("emulat") || run.stderr.to_lowercase().contains("kvm"), "{run:?}");
    skep.assert_nothing_left();
    same("in", "before");
    assert_eq!(skep.read("out/notes.txt"), "one\ntwo\n");
    assert_eq!(skep.read("out/new/größe 1.txt"), "hello\n");
    assert!(!skep.path("out/old.txt").exists());

    let listing = skep.command(["ls"]).finish().ok();
    let line = listing.lines().find(|line| line.contains("Change it")).expect(&listing);
    assert_has(line, "completed");
    let id = line.split_whitespace().next().unwrap();
    assert_eq!(skep.journal(id).end()["answer"], "All changed.");

    skep.command(["get", id, "--out", "again"]).finish().ok();
    same("out", "again");
    skep.write("patch", skep.command(["diff", id]).finish().ok());
    on_host(Command::new("git").args(["apply", "../patch"]).current_dir(skep.path("before")));
    same("out", "before");

    skep.command(["rm", id]).finish().ok();
    assert_lacks(skep.command(["ls"]).finish().ok(), id);
    assert_lacks(on_host(Command::new("find").arg(skep.home())), id);
    assert_has(skep.command(["diff", id]).finish().exited(2).stderr, id);
}

#[test]
fn a_50_mb_file_and_a_2_mb_request_arrive_whole() {
    let mut random = fastrand::Rng::with_seed(50);
    let mut file = vec![0; 50_000_000];
    random.fill(&mut file);
    let prompt: String = (0..2_000_000).map(|_| random.alphanumeric()).collect();

    // Under a new name, all of it has to cross back from the guest.
    let model = Model::new([sh("cat large > copy"), say("Copied")]);
    let skep = Skep::with(&model).settings("[models.test-model]\ncontext_window = 1000000\n");
    skep.write("in/large", &file);
    skep.run("-").args(["--dir", "in", "--out", "out"]).stdin(&*prompt).finish().completed();

    assert!(model.requests().iter().all(|request| request.agent() == prompt));
    for name in ["out/large", "out/copy"] {
        assert!(fs::read(skep.path(name)).unwrap() == file, "{name} differs");
    }
}

#[test]
fn a_terminal_shows_the_live_tree() {
    let seen = Gate::new();
    let model = Model::new([task("Count sheep"), say("Asleep.").when(&seen)])
        .agent("Count sheep", [execute("echo counting"), say("Many").when(&seen)]);
    let skep = Skep::with(&model);
    let run = skep.on_terminal(["run", "Sleep"]).spawn();

    let live = ["coordinator", "worker-1", "execute", "tokens", "\x1b["];
    run.until("the tree", || live.iter().all(|part| run.output().contains(part)).then_some(()));
    seen.open();
    assert_has(run.finish().ok(), "Asleep.");
}
