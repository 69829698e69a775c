//! The protocol, as a client in any language sees it.

use serde_json::json;
use tokio_tungstenite::tungstenite::Error;

use crate::fixture::{Fixture, TOKEN, refusal};

#[tokio::test]
async fn only_healthz_needs_no_token() {
    let api = Fixture::new().await;
    let task = api.task().await;
    for (line, status) in [
        ("GET /healthz".to_owned(), "200"),
        ("GET /v1/ws".to_owned(), "401"),
        ("POST /v1/uploads".to_owned(), "401"),
        (format!("GET /v1/tasks/{task}/diff"), "401"),
    ] {
        let request =
            format!("{line} HTTP/1.1\r\nconnection: close\r\nauthorization: {TOKEN}\r\n\r\n");
        let response = api.exchange(&request).await;
        assert_eq!(response.split(' ').nth(1), Some(status), "{line}: {response}");
    }
}

#[tokio::test]
async fn a_page_from_another_origin_is_refused_even_with_the_token() {
    let api = Fixture::new().await;
    let foreign = api.connect_with(&[("origin", "https://example.test")]).await;
    assert!(matches!(foreign, Err(Error::Http(response)) if response.status() == 403));
    assert!(api.connect_with(&[("origin", &format!("http://{}", api.address))]).await.is_ok());
}

#[tokio::test]
async fn mistakes_are_answered_and_the_connection_lives() {
    let api = Fixture::new().await;
    let mut socket = api.connect().await;
    for (message, code) in [("{", -32700), (r#"[{"jsonrpc":"2.0","method":"task.list"}]"#, -32600)]
    {
        socket.send(message).await;
        assert_eq!(socket.receive().await.unwrap()["error"]["code"], code);
    }
    socket.send(r#"{"jsonrpc":"2.0","method":"task.subscribe"}"#).await;
    assert_eq!(socket.call("task.fly", json!({})).await["error"]["code"], -32601);
    assert_eq!(refusal(&socket.call("task.list", json!({ "limt": 1 })).await), "invalid");
    let absent = json!({ "task": "000000000000" });
    assert_eq!(refusal(&socket.call("task.subscribe", absent).await), "not_found");
    assert_eq!(socket.call("task.list", json!(null)).await["result"], json!({ "tasks": [] }));
}

#[tokio::test]
async fn a_subscription_sends_past_and_future_events_until_it_is_ended() {
    let api = Fixture::new().await;
    let (task, mut socket) = (api.task().await, api.connect().await);
    api.record(task, 7, 1).await;
    socket.call("task.subscribe", json!({ "task": task, "after": 5 })).await;
    assert_eq!(socket.seqs(2).await, [6, 7]);
    api.record(task, 2, 1).await;
    assert_eq!(socket.seqs(2).await, [8, 9]);

    socket.call("task.unsubscribe", json!({ "task": task })).await;
    api.record(task, 1, 1).await;
    assert_eq!(socket.call("task.get", json!({ "task": task })).await["result"]["seq"], 10);
}

#[tokio::test]
async fn a_subscriber_is_told_when_its_task_is_removed() {
    let api = Fixture::new().await;
    let (task, mut socket) = (api.task().await, api.connect().await);
    socket.call("task.subscribe", json!({ "task": task })).await;
    api.connect().await.call("task.remove", json!({ "task": task })).await;
    let ended = socket.receive().await.unwrap();
    assert_eq!(ended["method"], "subscription.ended");
    assert_eq!(refusal(&ended["params"]), "not_found");
}

#[tokio::test]
async fn a_stopping_server_says_goodbye() {
    let api = Fixture::new().await;
    let mut socket = api.connect().await;
    socket.call("task.subscribe", json!({ "task": api.task().await })).await;
    api.server.stop().await;
    assert_eq!(socket.receive().await, Err(1001));
}
