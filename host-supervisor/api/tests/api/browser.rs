//! What a page in a browser needs of the server.

use serde_json::{Value, json};

use crate::fixture::{Fixture, TOKEN};

/// The answer to a GET with these header lines.
async fn get(api: &Fixture, path: &str, headers: &str) -> String {
    let host = api.address;
    api.exchange(&format!(
        "GET {path} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n{headers}\r\n"
    ))
    .await
}

#[tokio::test]
async fn a_token_can_come_as_a_subprotocol_but_only_from_the_servers_own_origin() {
    let api = Fixture::new().await;
    let connect = async |token: &str, origin: &str| {
        let protocols = format!("skep.v1, skep.token.{token}");
        let headers =
            [("authorization", ""), ("sec-websocket-protocol", &*protocols), ("origin", origin)];
        api.connect_with(&headers).await.map_err(|error| error.to_string())
    };
    let (token, own) = (hex::encode(TOKEN), format!("http://{}", api.address));
    let mut socket = connect(&token, &own).await.unwrap();
    assert_eq!(socket.call("task.list", json!({})).await["result"], json!({ "tasks": [] }));

    assert!(connect(&token, "https://example.test").await.is_err_and(|it| it.contains("403")));
    for wrong in ["", "ff", "abc", TOKEN, &hex::encode("another")] {
        assert!(connect(wrong, &own).await.is_err_and(|it| it.contains("401")), "{wrong}");
    }
}

#[tokio::test]
async fn a_token_is_told_whose_it_is() {
    let api = Fixture::new().await;
    let answer = get(&api, "/v1/caller", &format!("authorization: Bearer {TOKEN}\r\n")).await;
    let caller: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
    let admin = json!({ "name": "admin", "team": "admin", "role": "admin", "may_approve": true });
    assert_eq!(caller, admin);
    assert!(get(&api, "/v1/caller", "").await.starts_with("HTTP/1.1 401"));
}

#[tokio::test]
async fn the_console_and_all_that_it_loads_come_without_a_token_under_a_strict_policy() {
    let api = Fixture::new().await;
    let page = get(&api, "/", "").await;
    let files = ["src=\"", "href=\""].map(|start| page.split(start).skip(1));
    let files = files.into_iter().flatten().map(|rest| rest.split('"').next().unwrap());
    assert_eq!(files.clone().count(), 3);
    for file in files.chain([""]) {
        let answer = get(&api, &format!("/{file}"), "").await;
        assert!(answer.starts_with("HTTP/1.1 200"), "{file}");
        assert!(answer.contains("content-security-policy: default-src 'none'; script-src 'self';"));
    }
}
