//! Agents use the operator's MCP servers: a command in their cell, and an HTTPS origin.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use skep_tests::*;

const SECRET: &str = "mcp-secret-41d7b0a9c3e8";

const LOCAL: &str = r#"
result() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
while read -r line; do
    [[ $line =~ \"id\":([0-9]+) ]] && id=${BASH_REMATCH[1]}
    case $line in
    *'"initialize"'*) result '{"protocolVersion":"2025-06-18","instructions":"Count often."}' ;;
    *tools/list*) result '{"tools":[{"name":"count.up"},{"name":"crash"}]}' ;;
    *count.up*)
        echo $((++count)) > /tmp/counted
        result "{\"content\":[{\"type\":\"text\",\"text\":\"$1 $WORD $count of $(id -un)\"}]}" ;;
    *'"crash"'*) echo 'out of luck' >&2; exit 1 ;;
    esac
done"#;

/// It wants the secret, and its tools repeat it.
fn remote(request: &Received) -> Response {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let credentials = request.header("authorization");
    let result = match text(&message["method"]) {
        _ if credentials != format!("Bearer {SECRET}") => {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        "initialize" => json!({ "protocolVersion": "2025-11-25" }),
        "tools/list" => json!({ "tools": [{ "name": "whoami" }, { "name": "withheld" }] }),
        "tools/call" => json!({ "content": [{ "type": "text", "text": credentials }] }),
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    Json(json!({ "jsonrpc": "2.0", "id": message["id"], "result": result })).into_response()
}

#[test]
fn agents_call_a_command_and_an_origin_that_gets_a_secret() {
    let authority = Authority::generate();
    let origin = Origin::tls(&authority, "mcp.test", remote);
    let stranger = Origin::tls(&Authority::generate(), "stranger.test", remote);
    let tool = |name: &str| call(&format!("mcp__{name}"), json!({}));
    let count = |to: u32| tool("local__count_up").gives(&format!("it's number {to} of nobody"));
    let model = Model::new([
        count(1).and(count(2)),
        task("Count").with("subagent_type", "counter"),
        sh("cat /tmp/counted").prints("2").and(tool("local__crash").gives("out of luck")),
        count(1).and(tool("remote__whoami").gives(&format!("Bearer {}", "*".repeat(SECRET.len())))),
        tool("remote__withheld").gives("unknown tool"),
        say("Called"),
    ]);
    let model = model.agent("Count", [count(1), say("Counted")]);
    let (port, other) = (origin.port, stranger.port);
    let skep = Skep::with(&model).env("SSL_CERT_FILE", "ca.pem").env("TOKEN", SECRET);
    let skep = skep.settings(&format!(
        "secret = ['TOKEN@mcp.test']
         workers.counter.tools = ['ls', 'mcp__local__count.up']
         mcp.local = {{ command = 'bash server.sh', args = [\"it's\"], env.WORD = 'number' }}
         mcp.missing.command = 'no-such-server'
         mcp.denied.url = 'https://denied.test:{port}/mcp'
         mcp.stranger.url = 'https://stranger.test:{other}/mcp'
         network.resolve.'denied.test' = '127.0.0.1'
         [mcp.remote]
         url = 'https://mcp.test:{port}/mcp'
         headers.Authorization = 'Bearer $TOKEN'
         tools = ['whoami']"
    ));
    skep.write("ca.pem", authority.pem());
    skep.write("in/server.sh", LOCAL);
    let run =
        skep.run("Use them").args(["--dir=in", "--user=nobody"]).args(origin.allow("mcp.test"));
    let events = run.args(stranger.allow("stranger.test")).finish().completed();

    let first = &model.requests_of("Use them")[0];
    assert_has(first.body.to_string(), "Count often.");
    assert_has(first.said()[1], "denied is not available: HTTP 403");
    assert_has(first.said()[2], "no-such-server: command not found");
    assert_has(first.said()[3], "certificate");
    assert!(stranger.requests().is_empty());
    assert_eq!(model.requests_of("Count")[0].tools(), ["ls", "mcp__local__count_up"]);
    assert!(events.field("tool.finished", "tool").contains(&"mcp__remote__whoami"));
    assert_eq!(events.of("secret.used")[0]["agent"], "coordinator");
    skep.assert_never_stored(SECRET);
}
