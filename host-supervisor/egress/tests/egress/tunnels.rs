//! Connections that are not decrypted, and rules on requests.

use skep_shared::id::AgentId::{Coordinator, Worker};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

const API: &str = "allow = ['api.test:PORT']";

#[tokio::test]
async fn plain_tcp_passes_both_ways_with_its_half_close() {
    let port = listen(async |mut stream| {
        stream.write_all(b"banner ").await.unwrap();
        let mut all = Vec::new();
        stream.read_to_end(&mut all).await.unwrap();
        stream.write_all(&all).await.unwrap();
    });
    let (task, port) = (Task::new().await, port.await);
    // Also where the host has a secret, and the gateway has to find out what is spoken.
    for secrets in [&[][..], &["TOKEN@api.test"]] {
        let mut stream = task.way(port, API, "", secrets).await.connect("api.test").await.unwrap();
        stream.read_exact(&mut [0; 7]).await.unwrap();
        stream.write_all(b"\0ping").await.unwrap();
        stream.shutdown().await.unwrap();
        assert_eq!(exchange(stream, "").await, "\0ping");
    }
    let allowed = &task.events("egress.allowed").await[0];
    assert!(
        allowed["host"] == "api.test" && allowed["port"] == port && allowed["source"] == "host"
    );
}

#[tokio::test]
async fn an_origin_that_closes_at_once_loses_no_tail_to_a_slow_reader() {
    let port = listen(async |mut stream| stream.write_all(&[7; 200_000]).await.unwrap());
    let task = Task::new().await;
    let way = task.way(port.await, API, "", &[]).await;
    for _ in 0..100 {
        let (mut stream, mut total) = (way.connect("api.test").await.unwrap(), 0);
        while let length @ 1.. = stream.read(&mut [0; 1500]).await.unwrap() {
            total += length;
            tokio::task::yield_now().await;
        }
        assert_eq!(total, 200_000);
    }
    let allowed = task.events("egress.allowed").await;
    assert_eq!(allowed.len(), 11);
    assert_says(&allowed[10]["reason"], &["64 times"]);
}

#[tokio::test]
async fn a_denial_is_readable_recorded_and_safe_to_show() {
    let (task, origin) = (Task::new().await, Origin::new(|_| Vec::new()).await);
    let way = task.way(origin.port, API, "", &[]).await;
    assert_says(way.connect("other.test").await.unwrap_err(), &["denied other.test:", "--allow"]);
    assert_eq!(way.gateway.lookup(Coordinator, "API.test.").await, Ok(()));
    assert!(way.gateway.lookup(Coordinator, "other.test").await.is_err());
    let hostile = way.gateway.lookup(Coordinator, &"\x1b[2J".repeat(999)).await.unwrap_err();
    assert!(!hostile.contains('\x1b') && hostile.len() < 1000);

    let denied = task.events("egress.denied").await;
    assert!(denied.len() == 3 && denied[0]["port"] == origin.port && denied[1]["port"].is_null());
}

#[tokio::test]
async fn only_an_admitted_agent_connects_and_only_where_its_lists_agree() {
    let (task, origin) = (Task::new().await, Origin::new(|_| Vec::new()).await);
    let way = task.way(origin.port, "allow = ['api.test:PORT', 'other.test:PORT']", "", &[]).await;
    assert!(way.connect_as(Worker(1), "api.test").await.is_err());
    let list = ["api", "wrong"].map(|name| format!("{name}.test:{}", origin.port));
    way.gateway.admit(Worker(1), &[list.into()]).unwrap();
    for (host, allowed) in [("api.test", true), ("other.test", false), ("wrong.test", false)] {
        assert_eq!(way.connect_as(Worker(1), host).await.is_ok(), allowed, "{host}");
    }
    way.gateway.dismiss(Worker(1));
    assert!(way.connect_as(Worker(1), "api.test").await.is_err());
}

#[tokio::test]
async fn tls_reaches_the_origin_untouched_but_only_under_the_allowed_name() {
    let (task, origin) = (Task::new().await, Origin::new(|_| Vec::new()).await);
    let way = task.way(origin.port, API, "", &["TOKEN@other.test"]).await;
    // The client trusts only the task's authority, so this is the origin's own certificate.
    assert_says(way.tls("api.test", "api.test").await.unwrap_err(), &["invalid peer certificate"]);
    assert!(task.events("egress.denied").await.is_empty());
    assert_says(way.tls("api.test", "other.test").await.unwrap_err(), &["AccessDenied"]);
    assert_says(&task.events("egress.denied").await[0]["reason"], &["other.test"]);
}

#[tokio::test]
async fn methods_and_paths_hold_over_http_and_https_and_nothing_else_passes() {
    let (task, origin) = (Task::new().await, Origin::new(|_| http("200 OK", "", "page")).await);
    let rule = "allow = [{ host = 'api.test:PORT', methods = ['GET'], paths = ['/docs/*'] }]";
    let way = task.way(origin.port, rule, "", &[]).await;
    let plain = async |text| exchange(way.connect("api.test").await.unwrap(), text).await;
    let cases = [("GET /docs/a", "page"), ("PUT /docs/a", "403"), ("GET /docs/%2e%2e/x", "403")];
    for (line, expected) in cases {
        let head = format!("{line} HTTP/1.1\r\nX-HTTP-Method-Override: PUT");
        assert_says(way.https("api.test", &head).await, &[expected]);
        assert_says(plain(message("api.test", &head)).await, &[expected]);
    }
    assert_says(plain("SSH-2.0-client\r\n\r\n".to_owned()).await, &["400"]);
    assert_eq!(origin.seen().len(), 2);
    assert!(origin.seen().iter().all(|seen| !seen.head.contains("Override")));
}

#[tokio::test]
async fn open_tunnels_are_capped_and_end_with_the_turn() {
    let (task, origin) = (Task::new().await, Origin::new(|_| Vec::new()).await);
    let way = task.way(origin.port, API, "", &[]).await;
    let mut open = Vec::new();
    let refusal = loop {
        match way.connect("api.test").await {
            Ok(stream) => open.push(stream),
            Err(refusal) => break refusal,
        }
    };
    assert_says(refusal, &["256 connections"]);
    way.gateway.close().await;
    assert_eq!(exchange(open.pop().unwrap(), "").await, "");
    assert!(way.connect("api.test").await.is_err());
}
