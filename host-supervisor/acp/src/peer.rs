//! JSON-RPC towards the editor: answers, notifications, and questions of the agent's own.

use std::{
    collections::HashMap,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use agent_client_protocol_schema::v1::{
    CLIENT_METHOD_NAMES, Error, ErrorCode, PROTOCOL_LEVEL_METHOD_NAMES, PermissionOption,
    PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SessionId, SessionNotification, ToolCall,
};
use serde::Deserialize;
use serde_json::{Value, json};
use skep_api::client;
use skep_task::Code;
use tokio::sync::{mpsc, oneshot};

const ALLOW: &str = "allow";

/// A request, a notification or an answer from the editor.
#[derive(Deserialize)]
pub struct Incoming {
    pub id: Option<Value>,
    pub method: Option<String>,
    #[serde(default)]
    pub params: Value,
    #[serde(default)]
    pub result: Value,
}

pub struct Peer {
    outbox: mpsc::Sender<String>,
    last_question: AtomicU64,
    questions: Mutex<HashMap<u64, oneshot::Sender<Value>>>,
}

impl Peer {
    pub fn new(outbox: mpsc::Sender<String>) -> Self {
        Self { outbox, last_question: AtomicU64::new(0), questions: Mutex::default() }
    }

    pub async fn answer(&self, id: Value, result: Result<Value, Error>) {
        let message = match result {
            Ok(result) => json!({ "id": id, "result": result }),
            Err(error) => json!({ "id": id, "error": error }),
        };
        self.send(message).await;
    }

    pub async fn show(&self, updates: impl IntoIterator<Item = SessionNotification>) {
        for update in updates {
            let method = CLIENT_METHOD_NAMES.session_update;
            self.send(json!({ "method": method, "params": update })).await;
        }
    }

    /// Asks the person whether `call` may go ahead. Anything but a yes is a no, and dropping the
    /// future withdraws the question.
    pub async fn permits(&self, session: SessionId, call: ToolCall, [yes, no]: [&str; 2]) -> bool {
        let options = vec![
            PermissionOption::new(ALLOW, yes, PermissionOptionKind::AllowOnce),
            PermissionOption::new("reject", no, PermissionOptionKind::RejectOnce),
        ];
        let params = RequestPermissionRequest::new(session, call.into(), options);
        let (id, (sender, answer)) =
            (self.last_question.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        lock(&self.questions).insert(id, sender);
        let _open = Question { peer: self, id };
        let method = CLIENT_METHOD_NAMES.session_request_permission;
        self.send(json!({ "id": id, "method": method, "params": params })).await;
        let answer = RequestPermissionResponse::deserialize(answer.await.unwrap_or_default());
        matches!(
            answer.map(|answer| answer.outcome),
            Ok(RequestPermissionOutcome::Selected(chosen)) if &*chosen.option_id.0 == ALLOW
        )
    }

    /// Takes in the editor's answer to a question.
    pub fn answered(&self, id: &Value, result: Value) {
        if let Some(asker) = id.as_u64().and_then(|id| lock(&self.questions).remove(&id)) {
            asker.send(result).ok();
        }
    }

    /// Once the editor has gone, what is sent is dropped.
    async fn send(&self, message: Value) {
        self.outbox.send(envelope(message)).await.ok();
    }
}

struct Question<'a> {
    peer: &'a Peer,
    id: u64,
}

impl Drop for Question<'_> {
    fn drop(&mut self) {
        if lock(&self.peer.questions).remove(&self.id).is_some() {
            let method = PROTOCOL_LEVEL_METHOD_NAMES.cancel_request;
            let withdrawal = json!({ "method": method, "params": { "requestId": self.id } });
            self.peer.outbox.try_send(envelope(withdrawal)).ok();
        }
    }
}

fn envelope(mut message: Value) -> String {
    message["jsonrpc"] = "2.0".into();
    message.to_string()
}

pub fn fault(code: ErrorCode, message: impl ToString) -> Error {
    Error::new(code.into(), message.to_string())
}

/// An error of the API, under the nearest of this protocol's codes.
pub fn refusal(error: client::Error) -> Error {
    let client::Error::Refused(error) = error else {
        return fault(ErrorCode::InternalError, error);
    };
    let code = match error.code {
        Code::Invalid | Code::TooLarge => ErrorCode::InvalidParams,
        Code::NotFound => ErrorCode::ResourceNotFound,
        _ => ErrorCode::InternalError,
    };
    fault(code, &error).data(json!({ "code": error.code }))
}

/// Nothing here leaves its data half changed, so poison means nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
