//! Mistakes and broken machines: each ends with its cause, its remedy and the right exit status.

use std::{fs, path::PathBuf};

use skep_tests::*;
use tokio::net::TcpSocket;
use walkdir::WalkDir;

#[track_caller]
fn assert_says(run: Invocation, status: i32, words: &[&str]) {
    let run = run.finish().exited(status);
    assert_eq!(run.stdout, "");
    words.iter().for_each(|word| assert_has(&run.stderr, word));
}

/// The files in the installation's own cache whose names hold `name`.
fn cached(skep: &Skep, name: &str) -> Vec<PathBuf> {
    let entries = WalkDir::new(skep.path("cache")).into_iter().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().contains(name));
    let paths: Vec<_> = named.map(walkdir::DirEntry::into_path).collect();
    assert!(!paths.is_empty(), "the cache has no {name}");
    paths
}

/// Fills an ELF kernel with `hlt`, apart from the headers and the note that let QEMU load it.
fn halting(elf: &[u8]) -> Vec<u8> {
    const NOTE: usize = 4;
    let number = |at: usize, size: usize| {
        elf[at..at + size].iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
    };
    let headers = (0..number(56, 2)).map(|index| number(32, 8) + index * number(54, 2));
    let mut halting = vec![0xf4; elf.len()];
    let notes = headers.filter(|header| number(*header, 4) == NOTE);
    for (start, size) in notes.map(|at| (number(at + 8, 8), number(at + 32, 8))).chain([(0, 4096)])
    {
        halting[start..start + size].copy_from_slice(&elf[start..start + size]);
    }
    halting
}

#[test]
fn wrong_usage_is_refused_before_any_task_exists() {
    let model = Model::new([]);
    let skep = Skep::with(&model);
    let run = |args: &[&str]| skep.command(["run", "Hello"]).args(args);
    skep.write("broken.toml", "[[step]\n");

    assert_says(run(&["--dir", "no-such-folder"]), 2, &["no-such-folder"]);
    assert_says(run(&["--timeout", "soon"]), 2, &["--timeout", "soon"]);
    assert_says(run(&["--memory", "1M"]), 2, &["memory"]);
    assert_says(run(&["--api", "telepathy"]), 2, &["telepathy", "anthropic"]);
    assert_says(run(&["--model", "script:absent.toml"]), 2, &["absent.toml"]);
    assert_says(run(&["--model", "script:broken.toml"]), 2, &["broken.toml", "line 1"]);
    assert_says(skep.command(["run", "-"]).stdin(" \n"), 2, &["prompt"]);
    assert_says(skep.command(["diff", "../etc"]), 2, &["not a task id"]);
    assert_says(run(&[]).env("PATH", skep.path("empty")), 2, &["qemu-system-x86", "install"]);
    assert_says(run(&[]).env("SKEP_CACHE", skep.path("empty")), 2, &["skep setup"]);
    skep.write("skep.toml", "timeuot = \"5s\"\n");
    assert_says(run(&[]), 2, &["skep.toml", "timeuot"]);

    skep.write("skep.toml", "");
    assert_eq!(skep.command(["ls", "--json"]).finish().ok().matches("\"task\"").count(), 0);
    assert!(model.requests().is_empty());
    skep.assert_nothing_left();
}

#[test]
fn a_key_in_the_environment_chooses_no_model() {
    let model = Model::new([]);
    let skep = Skep::bare().env("OPENAI_API_KEY", KEY).env("OPENAI_BASE_URL", model.url());
    assert_says(skep.command(["run", "Hello"]), 2, &["--model", "SKEP_MODEL"]);
    assert!(model.requests().is_empty());
}

#[test]
fn the_doctor_names_what_is_missing_and_how_to_mend_it() {
    let skep = Skep::bare();
    let healthy: Value = skep.command(["doctor", "--json"]).finish().ok().parse().unwrap();
    assert!(matches!(text(&healthy["isolation"]["level"]), "kvm" | "emulated"), "{healthy}");

    for (variable, remedy) in [("PATH", "qemu-system-x86"), ("SKEP_CACHE", "skep setup")] {
        let doctor = skep.command(["doctor"]).env(variable, skep.path("empty")).finish();
        assert_ne!(doctor.code, Some(0), "{doctor:?}");
        assert_has(&doctor.stdout, remedy);
    }
}

#[test]
fn an_unreachable_endpoint_is_named() {
    // Bound but not listening: it refuses connections, and no other test can take the port.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = closed.local_addr().unwrap().to_string();
    let skep = Skep::bare().env("OPENAI_BASE_URL", format!("http://{address}/v1"));
    assert_says(skep.command(["run", "--model", MODEL, "Hello"]), 1, &[&address, "refused"]);
    skep.assert_nothing_left();
}

#[test]
fn a_refused_key_is_not_tried_again_or_shown() {
    let model = Model::new([]);
    let skep = Skep::with(&model).env("OPENAI_API_KEY", "sk-expired-0123456789");
    let run = skep.run("Hello").finish().exited(1);
    let events = run.events().ended("failed");
    assert_has(text(&events.end()["error"]), "401");
    assert_has(text(&events.end()["error"]), "check the API key");
    assert_lacks(run.stdout + &run.stderr, "sk-expired");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_kernel_that_hangs_or_cannot_be_loaded_fails_the_task() {
    let model = Model::new([]);
    let skep = Skep::with(&model).own_cache().settings("[limits]\nboot_timeout = \"5s\"\n");
    let kernels = cached(&skep, "vmlinux");
    let hangs = halting(&fs::read(&kernels[0]).unwrap());

    for (kernel, cause) in [(&hangs[..], "5s"), (b"no kernel", "kernel")] {
        kernels.iter().for_each(|path| skep.write(path, kernel));
        let events = skep.run("Hello").finish().exited(1).events().ended("failed");
        assert_has(text(&events.end()["error"]), cause);
        assert_has(text(&events.end()["error"]), "skep doctor");
        skep.assert_nothing_left();
    }
    assert!(model.requests().is_empty());
}

#[test]
fn no_agent_runs_where_an_overlay_cannot_be_mounted() {
    let model = Model::new([]);
    let skep = Skep::with(&model).own_cache();
    cached(&skep, "overlay").iter().for_each(|module| fs::remove_file(module).unwrap());

    let events = skep.run("Hello").finish().exited(1).events().ended("failed");
    assert_has(text(&events.end()["error"]), "overlay");
    assert!(model.requests().is_empty());
    skep.assert_nothing_left();
}
