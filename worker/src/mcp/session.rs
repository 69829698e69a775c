//! JSON-RPC with one server, a request at a time.

use reqwest::StatusCode;
use serde_json::{Value, json};
use skep_shared::text::shorten;

use super::{
    Error,
    link::Link,
    revision::{self, Revision},
};

const METHOD_NOT_FOUND: i32 = -32601;

/// Characters of one report of progress.
const PROGRESS: usize = 1000;

pub struct Session {
    link: Link,
    revision: Revision,
    /// That of the last request.
    id: u64,
}

impl Session {
    pub fn new(link: Link) -> Self {
        Self { link, revision: Revision::Unsettled, id: 0 }
    }

    /// Settles the revision, and returns what the server says of itself. The handshake comes first
    /// because some older servers exit at any other opening.
    pub async fn greet(&mut self) -> Result<Value, Error> {
        match self.ask("initialize", revision::offer()).await {
            Ok(greeting) => {
                self.revision = Revision::agreed(&greeting)?;
                self.send(json!({ "method": "notifications/initialized" })).await?;
                Ok(greeting)
            }
            Err(
                refusal @ (Error::Refused(_)
                | Error::Status(StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND, _)),
            ) => {
                self.revision = Revision::Stateless;
                self.ask("server/discover", json!({})).await.map_err(|_| refusal)
            }
            Err(error) => Err(error),
        }
    }

    pub async fn ask(&mut self, method: &str, params: Value) -> Result<Value, Error> {
        self.request(method, params, &Value::Null, &|_| {}).await
    }

    /// Calls a tool whose arguments have this `schema`.
    pub async fn call(
        &mut self,
        mut params: Value,
        schema: &Value,
        live: &dyn Fn(&str),
    ) -> Result<Value, Error> {
        params["_meta"]["progressToken"] = (self.id + 1).into();
        self.request("tools/call", params, schema, live).await
    }

    /// Says that the last request is no longer wanted.
    pub async fn abandon(&mut self) {
        if let Link::Http(http) = &mut self.link {
            http.hang_up();
            if self.revision == Revision::Stateless {
                return;
            }
        }
        let params = json!({ "requestId": self.id });
        self.send(json!({ "method": "notifications/cancelled", "params": params })).await.ok();
    }

    pub fn has_ended(&self) -> bool {
        matches!(&self.link, Link::Stdio(stdio) if stdio.has_ended())
    }

    /// Ends a server that does not answer. Returns what it last said, as lines to add to an error.
    pub async fn give_up(self) -> String {
        match self.link {
            Link::Stdio(stdio) => format!("\n{}", stdio.kill().await),
            Link::Http(_) => String::new(),
        }
    }

    pub async fn close(self) {
        match self.link {
            Link::Stdio(stdio) => stdio.close().await,
            Link::Http(http) => http.close(self.revision.version_header()).await,
        }
    }

    async fn request(
        &mut self,
        method: &str,
        mut params: Value,
        schema: &Value,
        live: &dyn Fn(&str),
    ) -> Result<Value, Error> {
        self.id += 1;
        let headers = self.revision.dress(method, &mut params, schema);
        let request =
            json!({ "jsonrpc": "2.0", "id": self.id, "method": method, "params": params });
        self.link.send(&request, headers).await?;
        loop {
            let mut message = self.link.receive().await?;
            let (id, params) = (&message["id"], &message["params"]);
            match message["method"].as_str() {
                Some("notifications/progress") if params["progressToken"] == self.id => {
                    live(&progress(params));
                }
                // If this fails, the request may still succeed.
                Some(method) if !id.is_null() => drop(self.send(answer(id, method)).await),
                // A server that could not read a request does not know its id.
                None if message["error"].is_object() && (*id == self.id || id.is_null()) => {
                    return Err(Error::Refused(cause(&message)));
                }
                None if *id == self.id => return Ok(message["result"].take()),
                _ => {}
            }
        }
    }

    async fn send(&mut self, mut message: Value) -> Result<(), Error> {
        message["jsonrpc"] = "2.0".into();
        self.link.send(&message, self.revision.version_header()).await
    }
}

/// The answer to a request of the server's. Skep declares no capability, so it takes only a ping.
fn answer(id: &Value, method: &str) -> Value {
    let refusal = json!({ "code": METHOD_NOT_FOUND, "message": "Skep offers no such method" });
    match method {
        "ping" => json!({ "id": id, "result": {} }),
        _ => json!({ "id": id, "error": refusal }),
    }
}

fn cause(answer: &Value) -> String {
    let error = &answer["error"];
    error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned)
}

fn progress(report: &Value) -> String {
    let line = match (report["message"].as_str(), &report["progress"], &report["total"]) {
        (Some(message), ..) => message.to_owned(),
        (None, done, Value::Null) => done.to_string(),
        (None, done, total) => format!("{done} of {total}"),
    };
    format!("{}\n", shorten(&line, PROGRESS))
}
