//! Seeded random changes through real overlays, checked against oracles that share nothing with
//! Skep's merge. `SKEP_TEST_SEED` tries another seed.

use std::{collections::BTreeMap, env, fs, process::Command};

use fastrand::Rng;
use skep_tests::*;

use crate::merge::{CONFLICT, MERGED, settle};

/// Text files by name.
type Files = BTreeMap<String, String>;

fn seeded() -> Rng {
    let seed = env::var("SKEP_TEST_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    println!("seed {seed}");
    Rng::with_seed(seed)
}

/// Shell commands on a few paths, so that they often meet. Those that make no sense just fail.
fn random_commands(random: &mut Rng, count: usize) -> String {
    let path = |random: &mut Rng| {
        let names = (0..random.usize(1..=3)).map(|_| ["a", "b", "c"][random.usize(..3)]);
        Vec::from_iter(names).join("/")
    };
    let command = |_| {
        let (from, to, number) = (path(random), path(random), random.u32(1..5000));
        match random.u8(..12) {
            0 => format!("mkdir -p {to}"),
            1 => format!("rm -rf {to}; seq {number} > {to}"),
            2 => format!("echo {number} >> {to}"),
            3 => format!("head -c {number}0 /dev/urandom > {to}"),
            4 => format!("rm -rf {to}"),
            5 | 6 => format!("mv -T {from} {to}"),
            7 => format!("rm -rf {to}; mkdir -p {to}; echo {number} > {to}/a"),
            8 => format!("rm -rf {to}; ln -s {from} {to}"),
            9 => format!("ln {from} {to}"),
            10 => format!("chmod {} {to}", ["700", "755", "640", "444"][number as usize % 4]),
            _ => format!("cp -aT {from} {to}"),
        }
    };
    format!("exec 2> /dev/null\n{}\ntrue", Vec::from_iter((0..count).map(command)).join("\n"))
}

#[test]
fn with_one_worker_the_merged_workspace_is_that_workers_view() {
    const VIEW: &str =
        "{ find . -printf '%p %y %m %l\\n'; find . -type f -exec cksum {} +; } | sort";
    // An overlay records these as redirects and opaque folders, which chance may never bring about.
    const SWAP_AND_REPLACE: &str = "mv a t; mv b a; mv t b; rm -r b/a; mkdir b/a; touch b/a/c";
    const ROUNDS: usize = 8;
    let mut random = seeded();
    let rounds = (1..=ROUNDS).flat_map(|round| {
        let own = execute(&random_commands(&mut random, if round == 1 { 0 } else { 5 }));
        [
            own,
            task(&format!("Round {round}")).gives(r#""status":"completed""#).lacks(CONFLICT),
            sh(VIEW),
        ]
    });
    let mut model = Model::new(rounds.chain([say("Done")]));
    for round in 1..=ROUNDS {
        let change = match round {
            1 => sh(SWAP_AND_REPLACE),
            _ => execute(&random_commands(&mut random, 12)),
        };
        let steps = [change, sh(VIEW), say("Done")];
        model = model.agent(&format!("Round {round}"), steps);
    }
    let skep = Skep::with(&model);
    for path in ["a/a/a", "a/a/b", "a/b", "b/a/c", "b/c", "c"] {
        skep.write(format!("in/{path}"), path);
    }

    let events = skep.run("Shuffle").args(["--dir", "in"]).finish().completed();
    for (round, results) in (1..).zip(events.results("coordinator").chunks(3)) {
        assert_eq!(results[2], events.results(&format!("worker-{round}"))[1], "round {round}");
    }
}

/// A few edits, additions and deletions. No two lines are alike, so a diff has one right answer.
fn edited(mut files: Files, random: &mut Rng) -> Files {
    for _ in 0..random.usize(1..=4) {
        let name = format!("file{}", random.u8(..5));
        let old = files.remove(&name).unwrap_or_default();
        let (mut lines, new) = (Vec::from_iter(old.lines()), format!("new{}", random.u32(..)));
        let at = random.usize(..=lines.len());
        match random.u8(..10) {
            0 => continue,
            1..=3 if at < lines.len() => lines[at] = &new,
            4..=5 if at < lines.len() && lines.len() > 1 => drop(lines.remove(at)),
            _ => lines.insert(at, &new),
        }
        files.insert(name, lines.join("\n") + "\n");
    }
    files
}

/// The command that turns `old` into `new`.
fn change(old: &Files, new: &Files) -> String {
    let gone =
        old.keys().filter(|name| !new.contains_key(*name)).map(|name| format!("rm {name}\n"));
    let written = new.iter().filter(|(name, text)| old.get(*name) != Some(text));
    gone.chain(written.map(|(name, text)| format!("printf '{text}' > {name}\n"))).collect()
}

/// All of the merge as git makes it, or `None` for a conflict.
fn git_merge(base: &Files, ours: &Files, theirs: &Files) -> Option<Files> {
    let folder = tempfile::tempdir().expect("a folder");
    let mut merged = Files::new();
    for name in ours.keys().chain(theirs.keys()) {
        let text = match [ours, base, theirs].map(|files| files.get(name).cloned()) {
            [ours, base, theirs] if theirs == base || theirs == ours => ours,
            [ours, base, theirs] if ours == base => theirs,
            [Some(ours), base, Some(theirs)] => {
                for (side, text) in [("o", ours), ("b", base.unwrap_or_default()), ("t", theirs)] {
                    fs::write(folder.path().join(side), text).expect("a file");
                }
                let mut git = Command::new("git");
                let git = git.args(["merge-file", "-p", "o", "b", "t"]).current_dir(&folder);
                let output = Some(git.output().expect("git")).filter(|it| it.status.success())?;
                String::from_utf8(output.stdout).ok()
            }
            _ => return None,
        };
        merged.extend(text.map(|text| (name.clone(), text)));
    }
    Some(merged)
}

#[test]
fn several_workers_merge_by_lines_as_git_does() {
    let mut random = seeded();
    let file =
        |file| (format!("file{file}"), (0..12).map(|line| format!("{file}.{line}\n")).collect());
    let mut files: Files = (0..4).map(file).collect();
    let mut steps = vec![sh(&change(&Files::new(), &files))];
    let mut workers = Vec::new();

    for _round in 0..8 {
        let (base, mut delegate, mut check) = (files.clone(), say(""), say(""));
        for _ in 0..random.usize(2..=4) {
            let theirs = edited(base.clone(), &mut random);
            workers.push(change(&base, &theirs));
            let call = task(&format!("Worker {}", workers.len()));
            if let Some(merged) = git_merge(&base, &files, &theirs) {
                (files, delegate) = (merged, delegate.and(call.gives(MERGED)));
            } else {
                delegate = delegate.and(call.gives(CONFLICT));
                check = check.and(settle(workers.len(), "discard"));
            }
        }
        let expected: String = files.iter().map(|(name, text)| format!("{name}\n{text}")).collect();
        let show = sh("for file in $(ls); do echo $file; cat $file; done").prints(&expected);
        steps.extend([delegate, check.and(show)]);
    }

    let mut model = Model::new(steps.into_iter().chain([say("Done")]));
    for (number, command) in (1..).zip(&workers) {
        model = model.agent(&format!("Worker {number}"), [sh(command), say("Done")]);
    }
    let events = Skep::with(&model).run("Merge").finish().completed();
    let statuses = events.field("merge.finished", "status");
    assert!(statuses.contains(&"merged") && statuses.contains(&"conflict"), "a dull seed");
}
