//! What a caller does in a sandbox: commands, streams, transfers and ports. They share one VM.

use skep_tests::*;

#[test]
fn commands_streams_files_and_ports_work_in_one_session() {
    let skep = Skep::bare();
    let server = skep.serve();
    let sandbox = server.create(json!({
        "files": {"sub/given": "in"}, "env": {"A": "own", "B": "own"}, "read_only": ["sub"],
    }));
    assert_eq!(
        [&sandbox.info()["status"], &sandbox.info()["awake"]],
        [&json!("idle"), &json!(false)]
    );

    commands(&sandbox);
    endings(&sandbox);
    streams(&sandbox);
    files(&sandbox);
    folders(&sandbox);
    ports(&sandbox);

    // The cell and the policy are an agent's.
    let tries = "touch sub/new || echo read-only; mount -t tmpfs x /mnt || echo no-mount; ls /dev/vd* || echo no-disk";
    assert_eq!(sandbox.sh(tries), "read-only\nno-mount\nno-disk\n");
    sandbox.sh("! getent hosts unlisted.test");

    sandbox.call("sandbox.sleep", json!({}));
    let events = sandbox.events();
    assert_eq!(events.one("session.finished")["reason"], "asked");
    assert_eq!(events.one("port.opened")["port"], 8000);
    assert_eq!(events.of("egress.denied")[0]["host"], "unlisted.test");
    assert_eq!(events.of("command.started")[0]["env"], json!(["B"]));
    assert_eq!(events.of("command.finished")[0]["stderr"], "oops\n");
    assert!(events.field("command.finished", "error").contains(&"the caller left"));
    assert_has(skep.audit(&sandbox.task)["filesystem"].to_string(), "/workspace/deep/er/data");
}

fn commands(sandbox: &Sandbox) {
    let exec = |params| sandbox.call("sandbox.exec", params);
    let ran = exec(json!({
        "command": "cat - given; echo \" $A $B $PWD\"; echo oops >&2; exit 3",
        "stdin": "std", "cwd": "sub", "env": {"B": "call"},
    }));
    assert_eq!(ran["stdout"], "stdin own call /workspace/sub\n");
    assert_eq!([&ran["stderr"], &ran["exit_code"]], [&json!("oops\n"), &json!(3)]);

    let ran =
        exec(json!({"command": ["sh", "-c", "id -un >/dev/stdout; echo $USER"], "user": "nobody"}));
    assert_eq!(ran["stdout"], "nobody\nnobody\n");
    let ran = exec(json!({"command": ["cat"], "stdin": "AP/+", "encoding": "base64"}));
    assert_eq!(ran["stdout"], "AP/+");
    let ran = exec(json!({"command": "printf 0123456789", "max_output": "4B"}));
    assert_eq!([&ran["stdout"], &ran["stdout_omitted"]], [&json!("0189"), &json!(6)]);
    let long = "x".repeat(300_000);
    assert_eq!(sandbox.sh(&format!("v={long}; echo ${{#v}} $#")), "300000 0\n");

    for (params, code, cause) in [
        (json!({"command": "true", "cwd": "none"}), "no_such_file", "/workspace/none"),
        (json!({"command": "true", "cwd": "sub/given"}), "not_a_directory", "sub/given"),
        (json!({"command": "true", "user": "stranger"}), "invalid", "stranger"),
        (json!({"command": []}), "invalid", "empty"),
        (json!({"command": "true", "env": {"A=": ""}}), "invalid", "A="),
        (json!({"command": "true", "timeuot": "1s"}), "invalid", "timeuot"),
    ] {
        let error = sandbox.try_call("sandbox.exec", params).expect_err(cause);
        assert_eq!(error["data"]["code"], code, "{error}");
        assert_has(text(&error["message"]), cause);
    }
}

fn endings(sandbox: &Sandbox) {
    for (params, end) in [
        (json!({"command": "kill -TERM $$"}), json!([143, 15, false])),
        (
            json!({"command": "setsid sleep 701 & sleep 701", "timeout": "1s"}),
            json!([124, 9, true]),
        ),
        (json!({"command": ["no-such-program"]}), json!([127, null, false])),
        (json!({"command": ["sub/given"]}), json!([126, null, false])),
        (json!({"command": "sleep 702 &"}), json!([0, null, false])),
    ] {
        let ran = sandbox.call("sandbox.exec", params);
        assert_eq!(json!([ran["exit_code"], ran["signal"], ran["timed_out"]]), end, "{ran}");
    }
    eventually("the background process", || sleeps(sandbox, 702).then_some(()));
    assert!(!sleeps(sandbox, 701));
}

fn streams(sandbox: &Sandbox) {
    let mut cat = sandbox.spawn(json!({"command": "cat; echo end >&2"}));
    cat.socket.send(b"live".to_vec());
    cat.wait_for("live");
    assert_eq!(sandbox.sh("echo beside"), "beside\n");
    cat.tell(json!({"type": "eof"}));
    assert_eq!((&cat.message()["exit_code"], &cat.stderr[..]), (&json!(0), &b"end\n"[..]));

    // A signal overtakes input that the command does not read.
    let mut deaf = sandbox.spawn(json!({"command": ["sleep", "600"]}));
    deaf.socket.send(vec![0; 1 << 20]);
    deaf.tell(json!({"type": "signal", "signal": 15}));
    assert_eq!(deaf.message()["signal"], 15);

    let mut terminal = sandbox.spawn(json!({
        "command": "stty size; until [ \"$(stty size)\" = '5 6' ]; do sleep .1; done; read a; echo got $a",
        "tty": {"rows": 30, "columns": 100},
    }));
    terminal.wait_for("30 100\r\n");
    terminal.tell(json!({"type": "resize", "rows": 5, "columns": 6}));
    terminal.socket.send(b"typed\n".to_vec());
    terminal.wait_for("got typed");
    assert_eq!(terminal.message()["exit_code"], 0);

    let mut abandoned = sandbox.spawn(json!({"command": "setsid sleep 703 & echo on; wait"}));
    abandoned.wait_for("on");
    drop(abandoned);
    eventually("its death", || (!sleeps(sandbox, 703)).then_some(()));

    let mut wrong = sandbox.open("exec");
    wrong.socket.send("{");
    assert_has(text(&wrong.message()["error"]["message"]), "not JSON");
}

fn files(sandbox: &Sandbox) {
    let mut bytes = vec![0; 3 << 20];
    fastrand::Rng::with_seed(9).fill(&mut bytes);
    assert_eq!(sandbox.files("PUT", "path=deep/er/data&mode=600", &*bytes).0, 204);
    assert!(sandbox.files("GET", "path=/workspace/deep/er/data", []) == (200, bytes));
    assert_eq!(sandbox.files("PUT", "path=deep/er/data", []).0, 204);
    assert_eq!(sandbox.files("PUT", "path=/tmp/theirs&user=nobody&mode=0", "x").0, 204);
    let listed = sandbox.sh("stat -c '%a %s %U' deep/er/data /tmp/theirs");
    assert_eq!(listed, "600 0 root\n0 1 nobody\n");

    for (method, query, status, cause) in [
        ("GET", "path=none", 404, "/workspace/none"),
        ("GET", "path=deep", 409, "is_a_directory"),
        ("PUT", "path=deep", 409, "is_a_directory"),
        ("PUT", "path=deep/er/data/below", 409, "not_a_directory"),
        ("PUT", "path=sub/given", 403, "permission_denied"),
        ("GET", "path=deep/er/data&user=nobody", 403, "permission_denied"),
        ("GET", "path=/tmp/theirs&strict=true", 403, "permission_denied"),
        ("GET", "path=/dev/zero", 400, "device"),
        // The runner's own memory and descriptors are not the caller's to read.
        ("GET", "path=/proc/self/mem", 400, "/proc/self/mem"),
        ("PUT", "path=a&mode=9", 400, "octal"),
        ("PUT", "path=a&tar=true", 400, "/workspace/a"),
    ] {
        let (got, body) = sandbox.files(method, query, "body");
        let body = String::from_utf8_lossy(&body);
        assert!(got == status && body.contains(cause), "{method} {query}: {got} {body}");
    }
}

fn folders(sandbox: &Sandbox) {
    sandbox.sh("mkdir -p tree/empty; echo x > tree/run; chmod 750 tree/run; chown 7 tree/run; ln -s run tree/link");
    let (status, tar) = sandbox.files("GET", "path=tree&tar=true", []);
    assert_eq!(status, 200);
    assert_eq!(sandbox.files("PUT", "path=/opt/plain&tar=true", &*tar).0, 204);
    assert_eq!(sandbox.files("PUT", "path=/opt/owned&tar=true&owners=true", tar).0, 204);
    let listed =
        sandbox.sh("cd /opt; ls plain; cat plain/link; stat -c '%a %u' plain/run owned/run");
    assert_eq!(listed, "empty\nlink\nrun\nx\n750 0\n750 7\n");
}

fn ports(sandbox: &Sandbox) {
    let refused = sandbox.open("ports/8000").message();
    assert_has(text(&refused["error"]["message"]), "port 8000");

    let shout = "import socket; s = socket.create_server(('127.0.0.1', 8000)); print('up', flush=True)\n\
                 c = s.accept()[0]; c.sendall(c.makefile('rb').read().upper())";
    let mut server = sandbox.spawn(json!({"command": ["python3", "-S", "-c", shout]}));
    server.wait_for("up");
    let mut client = sandbox.open("ports/8000");
    assert_eq!(client.message()["type"], "started");
    client.socket.send(b"hello".to_vec());
    client.tell(json!({"type": "eof"}));
    assert_eq!((&client.message()["type"], &client.stdout[..]), (&json!("eof"), &b"HELLO"[..]));
    assert_eq!(client.message()["type"], "exit");
}

fn sleeps(sandbox: &Sandbox, seconds: u32) -> bool {
    sandbox.sh("cat /proc/[0-9]*/cmdline; true").contains(&format!("sleep\0{seconds}\0"))
}
