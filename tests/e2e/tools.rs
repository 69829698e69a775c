//! The tools inside a real cell, with its overlay, cgroup and process namespace.

use skep_tests::*;

fn edit(file: &str, old: &str, new: &str) -> Reply {
    call("edit_file", json!({"file_path": file, "old_string": old, "new_string": new}))
}

#[test]
fn file_tools_keep_every_byte_that_they_were_not_asked_to_change() {
    let odd = "sub/-odd name\t'é'.txt";
    let model = Model::new([
        edit("crlf.txt", "one\ntwo", "1\n2"),
        edit("latin1.txt", "plain", "edited"),
        edit("link", "old", "new"),
        edit("crlf.txt", "thre e", "3").gives("three"),
        call("write_file", json!({"file_path": odd, "content": "needle\n"})),
        call("read_file", json!({"file_path": format!("/workspace/{odd}")})).gives("1\tneedle"),
        call("read_file", json!({"file_path": "wide.txt"})).gives("offset=").lacks("last"),
        sh("ln -s .. sub/cycle; mkfifo pipe; test -L link; ./link").prints("new"),
        call("glob", json!({"pattern": "**/*.txt"})).gives("/workspace/crlf.txt").lacks("cycle/"),
        call("grep", json!({"pattern": "need.e", "output_mode": "content"})).gives("needle"),
        call("ls", json!({"path": "/workspace"})).gives("/workspace/sub"),
        call("read_file", json!({"file_path": "pipe"})).gives("pipe"),
        call("write_todos", json!({"todos": [{"content": "Rest", "status": "pending"}]})),
        call("teleport", json!({})).gives("read_file"),
        call("read_file", json!({"offset": 1})).gives("file_path"),
        // Only the shell is left of the root image.
        sh("rm pipe; cd /usr/bin; mkdir /away; mv grep find cat ls sed python3* bash* /away"),
        call("grep", json!({"pattern": "edited"})).gives("latin1.txt"),
        sh("echo still here").prints("still here"),
        say("Edited"),
    ]);
    let skep = Skep::with(&model);
    skep.write("in/crlf.txt", "one\r\ntwo\r\nthree\r\n");
    skep.write("in/latin1.txt", b"caf\xe9\nplain\n");
    skep.write("in/wide.txt", format!("first\n{}\nlast\n", "x".repeat(2_000_000)));
    skep.write_program("in/program", "#!/bin/sh\necho old\n");
    std::os::unix::fs::symlink("program", skep.path("in/link")).unwrap();

    let events = skep.run("Edit").args(["--dir", "in", "--out", "out"]).finish().completed();
    assert_eq!(skep.read("out/crlf.txt"), "1\r\n2\r\nthree\r\n");
    assert_eq!(std::fs::read(skep.path("out/latin1.txt")).unwrap(), b"caf\xe9\nedited\n");
    assert_eq!(skep.read(&format!("out/{odd}")), "needle\n");
    let failed = events.of("tool.finished").into_iter().filter(|it| it["is_error"] == true);
    let failed: Vec<_> = failed.map(|event| text(&event["tool"])).collect();
    assert_eq!(failed, ["edit_file", "read_file", "teleport", "read_file"]);
}

#[test]
fn commands_end_when_they_should_and_leave_only_what_they_should() {
    let sleepers = "pgrep -ax sleep | cut -d' ' -f3 | sort";
    let model = Model::new([
        sh("sleep 601 & setsid sleep 602 & echo hi").prints("hi"),
        execute("trap '' TERM; echo start; setsid sleep 603 & (setsid sleep 604 &); sleep 605")
            .with("timeout", 3)
            .gives("start\n[timed out"),
        sh(sleepers).prints("601\n602"),
        sh("cat; python3").prints(""),
        execute("echo out; echo err >&2; exit 124").gives("out\nerr\n[exit status 124]"),
        execute("kill -KILL $$").gives("[killed by signal 9]"),
        execute("yes").with("timeout", 2).gives("bytes omitted").gives("[timed out"),
        // More than all of the VM's memory.
        sh("echo first; yes $(printf %01000d 0) | head -c 200M; echo last")
            .gives("first\n000")
            .gives("last\n")
            .gives("bytes omitted"),
        sh("seq 200000").gives("1\n2\n").gives("200000\n").gives("the whole output is in /var/"),
        sh("seq 200000 | cmp - \"$(ls -t /var/lib/skep/output/* | head -n 1)\""),
        execute("kill -KILL -1; kill -KILL 1; echo survived").gives("survived"),
        say("Ran"),
    ]);
    let events = Skep::with(&model).run("Run").args(["--memory", "192M"]).finish().completed();
    assert!(events.results("coordinator").iter().all(|result| result.len() < 100_000));
    assert!(events.of("limit.hit").is_empty(), "{events:?}");
}
