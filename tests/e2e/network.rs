//! What a command can reach. Every name is pinned to a server of the test's own, denied ones too.

use std::io::{Read, Write};

use skep_tests::*;

/// Reads the origin at the port in `argv` a hundred times, slowly, and prints the sizes it got.
const SLOW_READER: &str = r#"
import concurrent.futures, socket, sys, time
def read(_):
    with socket.socket() as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
        link.connect(("origin.test", int(sys.argv[1])))
        size = 0
        while piece := link.recv(32768):
            size += len(piece)
            time.sleep(0.02)
        return size
print(*set(concurrent.futures.ThreadPoolExecutor(10).map(read, range(100))))
"#;

/// A command that speaks plain TCP, and knows of no proxy.
fn over_tcp(name: &str, origin: &Origin) -> String {
    format!("bash -c 'exec 3<>/dev/tcp/{name}/{} && echo ping >&3 && cat <&3'", origin.port)
}

fn ping_pong() -> Origin {
    Origin::tcp(|mut stream| {
        stream.read_exact(&mut [0; 5]).and_then(|()| stream.write_all(b"pong")).ok();
    })
}

#[test]
fn only_allowed_names_and_ports_are_reached_with_or_without_a_proxy() {
    let (web, wiki) = (Origin::http(|_| "page"), Origin::http(|_| "article"));
    let (database, closed) = (ping_pong(), Origin::http(|_| "private"));
    let get = |name: &str, origin: &Origin, how: &str| {
        execute(&format!("curl -sS {how} http://{name}:{}/open", origin.port))
    };
    let direct = "--noproxy '*'";
    let model = Model::new([
        get("a.web.test", &web, "").prints("page"),
        get("a.web.test", &web, direct).prints("page"),
        sh(&over_tcp("db.test", &database)).prints("pong"),
        get("closed.test", &closed, "").gives("Skep denied closed.test").gives("--allow"),
        get("closed.test", &closed, direct).gives("Could not resolve host"),
        get("a.web.test", &closed, "").gives("not on the task's allowlist"),
        execute(&over_tcp("db.test", &closed)).gives("Connection refused"),
        get("wiki.test", &wiki, direct).prints("article"),
        get("wiki.test", &wiki, "-d leak").gives("only these requests are allowed"),
        task("Browse").with("allow", json!(["@wiki", format!("closed.test:{}", closed.port)])),
        say("Explored"),
    ])
    .agent(
        "Browse",
        [
            get("wiki.test", &wiki, "").prints("article"),
            get("a.web.test", &web, "").gives("that this agent was given"),
            get("closed.test", &closed, "").gives("not on the task's allowlist"),
            say("Browsed"),
        ],
    );
    let skep = Skep::with(&model).settings(&format!(
        "resolve = ['a.web.test=127.0.0.1', 'wiki.test=127.0.0.1', 'closed.test=127.0.0.1']\n\
         network.lists.wiki = [{{ host = 'wiki.test:{}', methods = ['GET'], paths = ['/open'] }}]",
        wiki.port
    ));
    let lists = [format!("--allow=*.web.test:{}", web.port), "--allow=@wiki".to_owned()];
    let events = skep.run("Explore").args(lists).args(database.allow("db.test"));
    let events = events.finish().completed();

    assert_eq!((web.requests().len(), wiki.requests().len(), closed.connections()), (2, 2, 0));
    assert_eq!(events.by("worker-1").field("egress.denied", "host"), ["a.web.test", "closed.test"]);
    let denied = events.of("egress.denied");
    assert!(denied.iter().all(|event| event["source"] == "host"));
    assert!(denied.iter().any(|event| event["host"] == "db.test" && event["port"] == closed.port));

    let network = &skep.audit(events.task())["network"];
    assert_eq!(network["verdict"], "weak");
    assert_has(network["findings"].to_string(), "wildcard");
    assert_has(network["host"].to_string(), "denied worker-1 to a.web.test");
}

#[test]
fn the_bridge_is_ready_for_a_first_action_and_loses_no_tail() {
    let greeter = ping_pong();
    let closer = Origin::tcp(|mut stream| drop(stream.write_all(&[b'x'; 200_000])));
    let download = || sh(&over_tcp("origin.test", &greeter)).prints("pong");
    // Each cell has a bridge of its own, which starts as the first one does.
    let model = Model::new([
        download(),
        tasks(["Download"; 49]),
        sh(&format!("python3 - {} <<'END'{SLOW_READER}END", closer.port)).prints("200000"),
        say("Whole"),
    ])
    .agent("Download", [download(), say("Got it")]);
    let allowed = [&greeter, &closer].map(|origin| origin.allow("origin.test")).concat();
    let skep = Skep::with(&model);
    skep.run("Fetch").args(allowed).spawn().finish_within(3 * DEADLINE).completed();
    assert_eq!((greeter.connections(), closer.connections()), (50, 100));
}
