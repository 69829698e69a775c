//! A sandbox on a running server, and its streamed commands.

use std::cell::RefCell;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::{Events, Server, Socket, TOKEN, text::text};

/// A sandbox or a task, with a connection of its own.
pub struct Sandbox<'a> {
    /// Its id.
    pub task: String,
    server: &'a Server,
    socket: RefCell<Socket>,
}

/// A streamed command, or a connection to a port.
pub struct Stream {
    /// Takes its input.
    pub socket: Socket,
    /// What has been read of its standard output.
    pub stdout: Vec<u8>,
    /// What has been read of its standard error.
    pub stderr: Vec<u8>,
}

impl Server {
    /// `sandbox.create`.
    #[track_caller]
    pub fn create(&self, params: Value) -> Sandbox<'_> {
        self.sandbox(text(&self.connect().call("sandbox.create", params)["task"]))
    }

    /// One that exists.
    pub fn sandbox(&self, task: &str) -> Sandbox<'_> {
        Sandbox { task: task.to_owned(), server: self, socket: self.connect().into() }
    }
}

impl Sandbox<'_> {
    /// Calls a method with its id as `task`, and gives the `result` or the `error`.
    #[track_caller]
    pub fn try_call(&self, method: &str, mut params: Value) -> Result<Value, Value> {
        params["task"] = json!(self.task);
        self.socket.borrow_mut().try_call(method, params)
    }

    /// Calls a method that must succeed.
    #[track_caller]
    pub fn call(&self, method: &str, params: Value) -> Value {
        match self.try_call(method, params) {
            Ok(result) => result,
            Err(error) => panic!("{method} failed: {error}"),
        }
    }

    /// `task.get`.
    #[track_caller]
    pub fn info(&self) -> Value {
        self.call("task.get", json!({}))
    }

    /// Runs a script that must succeed, and gives its standard output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let ran = self.call("sandbox.exec", json!({"command": script}));
        assert!(ran["exit_code"] == 0, "{script}: {ran}");
        text(&ran["stdout"]).to_owned()
    }

    /// A request for its files, with this query. Gives the status and the body.
    pub fn files(&self, method: &str, query: &str, body: impl Into<Vec<u8>>) -> (u16, Vec<u8>) {
        self.server.http(method, &format!("/v1/sandboxes/{}/files?{query}", self.task), body)
    }

    /// Opens a WebSocket at one of its routes.
    #[track_caller]
    pub fn open(&self, route: &str) -> Stream {
        let (path, token) =
            (format!("/v1/sandboxes/{}/{route}", self.task), format!("Bearer {TOKEN}"));
        let socket = self.server.try_connect_at(&path, &[("authorization", &token)]);
        Stream { socket: socket.expect("a WebSocket"), stdout: Vec::new(), stderr: Vec::new() }
    }

    /// Starts a streamed command.
    #[track_caller]
    pub fn spawn(&self, command: Value) -> Stream {
        let mut stream = self.open("exec");
        stream.tell(command);
        let first = stream.message();
        assert!(first["type"] == "started", "{first}");
        stream
    }

    /// All its events so far, checked. No session or turn may be open.
    #[track_caller]
    pub fn events(&self) -> Events {
        let (last, mut socket) = (self.info()["seq"].as_u64(), self.server.connect());
        socket.subscribe(&self.task, 0);
        Events::new((0..last.unwrap_or_default()).map(|_| socket.next_event())).checked()
    }
}

impl Stream {
    /// Sends a text message.
    pub fn tell(&mut self, message: Value) {
        self.socket.send(message.to_string());
    }

    /// Reads up to the next text message.
    #[track_caller]
    pub fn message(&mut self) -> Value {
        loop {
            if let Some(message) = self.read() {
                return message;
            }
        }
    }

    /// Reads until the standard output has `part`.
    #[track_caller]
    pub fn wait_for(&mut self, part: &str) {
        while !String::from_utf8_lossy(&self.stdout).contains(part) {
            let message = self.read();
            assert!(
                message.is_none(),
                "{message:?} came before {part:?}: {}",
                self.stdout.escape_ascii()
            );
        }
    }

    #[track_caller]
    fn read(&mut self) -> Option<Value> {
        match self.socket.frame().expect("a last message") {
            Message::Binary(data) if data[0] == 1 => self.stdout.extend(&data[1..]),
            Message::Binary(data) => self.stderr.extend(&data[1..]),
            json => return Some(serde_json::from_slice(&json.into_data()).expect("JSON")),
        }
        None
    }
}
