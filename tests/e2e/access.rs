//! Who may ask a server for what, and the people who approve a connection.

use skep_tests::*;

const TOKENS: &str = "
[tokens]
alice = { env = 'ALICE', team = 'data', allow = ['@docs'] }
auditor = { env = 'AUDITOR', team = 'data', role = 'observe' }
bob = { env = 'BOB' }
carol = { env = 'CAROL', team = 'data' }
";

/// An installation with `settings` and [`TOKENS`]. Each token's value is its name.
fn with_tokens(model: &Model, settings: &str) -> Skep {
    let skep = Skep::with(model).settings(&format!("{settings}{TOKENS}"));
    skep.env("ALICE", "alice").env("AUDITOR", "auditor").env("BOB", "bob").env("CAROL", "carol")
}

#[track_caller]
fn refusal(socket: &mut Socket, method: &str, params: Value) -> String {
    let error = socket.try_call(method, params.clone()).expect_err(&format!("{method} {params}"));
    text(&error["data"]["code"]).to_owned()
}

fn get(name: &str, origin: &Origin) -> Reply {
    execute(&format!("curl -sS http://{name}:{}", origin.port))
}

#[test]
fn a_request_cannot_widen_the_policy_name_a_host_file_or_take_a_secret() {
    let model = Model::new([]);
    let policy = "memory = '512M'\n\
                  network.lists = { docs = ['docs.test'], billing = ['billing.test'] }\n\
                  secrets.BILLING.hosts = ['billing.test']";
    let skep = with_tokens(&model, policy).env("BILLING", "value");
    skep.write("schema.json", "{}");
    let server = skep.serve();
    let mut alice = server.connect_as("alice");
    let host_file = json!({"$ref": format!("file://{}", skep.path("schema.json").display())});
    for (option, value, code) in [
        ("memory", json!("1G"), "forbidden"),
        ("allow", json!(["*"]), "forbidden"),
        ("allow", json!(["@billing"]), "forbidden"),
        ("resolve", json!(["docs.test=127.0.0.1"]), "forbidden"),
        ("approve", json!(true), "forbidden"),
        ("secret", json!(["BILLING"]), "forbidden"),
        ("secret", json!(["OPENAI_API_KEY@docs.test"]), "forbidden"),
        ("model", json!("script:schema.json"), "forbidden"),
        ("dir", json!("."), "invalid"),
        ("files", json!({"../escaped": ""}), "invalid"),
        ("output_schema", host_file, "invalid"),
    ] {
        let params = json!({"prompt": "Widen", option: value});
        assert_eq!(refusal(&mut alice, "task.submit", params), code, "{option}");
    }
    assert_eq!(alice.call("task.list", json!({}))["tasks"], json!([]));

    let browser = [("authorization", "Bearer alice"), ("origin", "https://elsewhere.test")];
    assert_eq!(server.try_connect(&browser).err(), Some(403));
}

#[test]
fn only_a_tasks_team_sees_it_and_only_its_submitters_approve_its_connections() {
    let (wanted, unwanted) = (Origin::http(|_| "page"), Origin::http(|_| "page"));
    let model = Model::new([
        get("origin.test", &wanted).prints("page"),
        get("origin.test", &unwanted).gives("approval was refused by admin"),
        say("Asked"),
    ]);
    let policy = "approve = true\nresolve = ['origin.test=127.0.0.1']\n\
                  network.lists.docs = ['docs.test']";
    let skep = with_tokens(&model, policy);
    let server = skep.serve();
    let task = server.connect_as("alice").submit(json!({"prompt": "Ask"}));
    let mut auditor = server.connect_as("auditor");
    auditor.subscribe(&task, 0);
    let mut next_question = |allowed: bool| {
        let events = auditor.events_until(|event| event["type"] == "approval.requested");
        json!({"task": task, "approval": events.last().unwrap()["approval"], "allowed": allowed})
    };

    let yes = next_question(true);
    let [mut alice, mut observer, mut bob] =
        ["alice", "auditor", "bob"].map(|token| server.connect_as(token));
    assert_eq!(refusal(&mut observer, "task.submit", json!({"prompt": "Ask"})), "forbidden");
    let on_task = || json!({"task": task});
    for (method, params) in [
        ("task.approve", yes.clone()),
        ("task.send", json!({"task": task, "text": "Stop"})),
        ("task.cancel", on_task()),
        ("task.fork", on_task()),
        ("task.replay", on_task()),
        ("task.resume", on_task()),
        ("task.remove", on_task()),
        ("task.export", on_task()),
        ("task.score", json!({"task": task, "name": "reward", "value": 1})),
    ] {
        assert_eq!(refusal(&mut observer, method, params.clone()), "forbidden", "{method}");
        assert_eq!(refusal(&mut bob, method, params), "not_found", "{method}");
    }
    for method in ["task.get", "task.subscribe", "task.audit"] {
        assert_eq!(refusal(&mut bob, method, on_task()), "not_found", "{method}");
    }
    for part in ["workspace", "input", "changes", "diff"] {
        let path = format!("/v1/tasks/{task}/{part}");
        assert_eq!(server.http_with("GET", &path, |it| it.bearer_auth("bob")).0, 404, "{part}");
    }
    assert_eq!(bob.call("task.list", json!({}))["tasks"], json!([]));

    // Alice is held to her list, which she must not be able to approve her way past.
    assert_eq!(refusal(&mut alice, "task.approve", yes.clone()), "forbidden");
    assert_eq!(wanted.connections(), 0);
    server.connect_as("carol").call("task.approve", yes);
    let no = next_question(false);
    server.connect().call("task.approve", no);
    let events = server.connect_as("alice").follow(&task).ended("completed");
    assert_eq!(events.field("approval.decided", "by"), ["carol", "admin"]);
    assert_eq!((wanted.connections(), unwanted.connections()), (1, 0));
}

#[test]
fn a_sandbox_is_its_teams_and_lends_no_token_more_network_than_its_own() {
    let skep = with_tokens(
        &Model::new([]),
        "network.lists = { docs = ['docs.test'], all = ['all.test'] }",
    );
    let server = skep.serve();
    let [mut alice, mut observer, mut bob, mut carol] =
        ["alice", "auditor", "bob", "carol"].map(|token| server.connect_as(token));
    let task =
        carol.call("sandbox.create", json!({"thread": "t", "allow": ["@all"]}))["task"].clone();
    assert_eq!(alice.call("sandbox.find", json!({"thread": "t"}))["task"], task);
    assert_eq!(refusal(&mut bob, "sandbox.find", json!({"thread": "t"})), "not_found");
    assert_eq!(refusal(&mut observer, "sandbox.create", json!({})), "forbidden");
    assert_eq!(refusal(&mut alice, "sandbox.create", json!({"allow": ["@all"]})), "forbidden");

    let plain = ["hold", "checkpoint", "fork", "configure", "stop", "sleep", "destroy"];
    let exec = json!({"task": task, "command": "true"});
    let others = [("exec", exec.clone()), ("rollback", json!({"task": task, "checkpoint": 1}))];
    for (name, params) in plain.map(|name| (name, json!({"task": task}))).into_iter().chain(others)
    {
        let method = format!("sandbox.{name}");
        assert_eq!(refusal(&mut observer, &method, params.clone()), "forbidden", "{method}");
        assert_eq!(refusal(&mut bob, &method, params), "not_found", "{method}");
    }
    assert_eq!(refusal(&mut alice, "sandbox.exec", exec), "forbidden");
    assert_eq!(refusal(&mut alice, "sandbox.fork", json!({"task": task})), "forbidden");
    let path = format!("/v1/sandboxes/{}/files?path=a", text(&task));
    for (token, status) in [("none", 401), ("auditor", 403), ("alice", 403), ("bob", 404)] {
        for method in ["GET", "PUT"] {
            assert_eq!(
                server.http_with(method, &path, |it| it.bearer_auth(token)).0,
                status,
                "{token}"
            );
        }
    }
    assert_eq!(carol.call("task.get", json!({"task": task}))["seq"], 0);
}

#[test]
fn a_risky_task_asks_on_the_terminal_even_for_an_allowed_host() {
    let origin = Origin::http(|_| "page");
    let model = Model::new([get("origin.test", &origin).prints("page"), say("Approved")]);
    let skep = Skep::with(&model).settings("network.approve_risky = true");
    let [allow, pin] = origin.allow("origin.test");
    let run = skep.on_terminal(["run", "--sensitive", "--untrusted", &allow, &pin, "Ask"]).spawn();

    let question = format!("Allow a connection to origin.test:{}?", origin.port);
    run.until("the question", || run.output().contains(&question).then_some(()));
    assert_eq!(origin.connections(), 0);
    run.type_in("y\n");
    assert_has(run.finish().ok(), "Approved");
}

#[test]
fn a_model_that_can_reach_out_counts_as_a_way_out() {
    let model = Model::new([say("Answered")]);
    let open = "models.test-model.allow_provider_tools = true\n";
    let risky = |skep: &Skep| skep.run("Answer").args(["--sensitive", "--untrusted"]).finish();

    let guarded = Skep::with(&model).settings(&format!("{open}network.approve_risky = true"));
    assert_has(risky(&guarded).exited(2).stderr, "allow_provider_tools");

    let unguarded = Skep::with(&model).settings(open);
    let events = risky(&unguarded).completed();
    let audit = unguarded.command(["audit", events.task()]).finish().exited(1).stdout;
    assert_has(&audit, "network: FAILED");
    assert_has(&audit, "through the provider of test-model");
}

#[test]
fn a_server_with_a_certificate_speaks_only_tls() {
    let (skep, authority) = (Skep::bare().env("SKEP_TOKEN", TOKEN), Authority::generate());
    let (certificate, key) = authority.issue("127.0.0.1");
    skep.write("ca.pem", authority.pem());
    skep.write("cert.pem", certificate.pem());
    skep.write("key.pem", key.serialize_pem());
    let serve = ["serve", "--listen=127.0.0.1:0", "--tls-cert=cert.pem", "--tls-key=key.pem"];
    let server = Server::start(skep.command(serve));

    let list = |scheme: &str| {
        skep.command(["ls", "--json", &format!("--server={scheme}://{}", server.address)])
    };
    assert_eq!(list("https").env("SSL_CERT_FILE", "ca.pem").finish().ok().trim(), "[]");
    assert_has(list("https").finish().stderr, "certificate");
    assert_ne!(list("http").finish().code, Some(0));
}
