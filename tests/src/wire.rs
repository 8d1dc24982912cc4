//! A peer that speaks JSON lines by hand, for what a correct client or server would never send.

use std::{process::Stdio, time::Duration};

use mcplane::{Server, transport::Lines};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream},
    process::{Child, Command},
};

/// Turns a hang into a failure. No test that passes waits this long.
pub async fn bounded<F: IntoFuture>(future: F) -> F::Output {
    tokio::time::timeout(Duration::from_secs(240), future).await.expect("it never happened")
}

/// A request with no `_meta`.
pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": method, "params": params })
}

/// A 2026-07-28 request from a client that shows forms.
pub fn modern(id: impl Into<Value>, method: &str, mut params: Value) -> Value {
    let meta = &mut params["_meta"];
    meta["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
    if meta.get("io.modelcontextprotocol/clientCapabilities").is_none() {
        meta["io.modelcontextprotocol/clientCapabilities"] = json!({ "elicitation": {} });
    }
    request(id, method, params)
}

/// A 2026-07-28 call of a tool.
pub fn call(id: impl Into<Value>, tool: &str, arguments: Value) -> Value {
    modern(id, "tools/call", json!({ "name": tool, "arguments": arguments }))
}

/// `request` again, with `answer` to each question that `response` asked.
pub fn retry(request: &Value, response: &Value, answer: Value) -> Value {
    let (mut retry, result) = (request.clone(), &response["result"]);
    assert_eq!(result["resultType"], "input_required", "{response}");
    for key in result["inputRequests"].as_object().into_iter().flat_map(|all| all.keys()) {
        retry["params"]["inputResponses"][key] = answer.clone();
    }
    retry["params"]["requestState"] = result["requestState"].clone();
    retry
}

/// A notification.
pub fn notification(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": method, "params": params })
}

/// The cancellation of the request `id`.
pub fn cancel(id: impl Into<Value>) -> Value {
    notification("notifications/cancelled", json!({ "requestId": id.into() }))
}

/// An `initialize` from a client that shows forms.
pub fn initialize(version: &str) -> Value {
    let info = json!({ "name": "wire", "version": "1" });
    let params = json!({ "protocolVersion": version, "capabilities": { "elicitation": {} }, "clientInfo": info });
    request("init", "initialize", params)
}

/// The first text of a tool's response.
pub fn text(response: &Value) -> &str {
    response["result"]["content"][0]["text"]
        .as_str()
        .unwrap_or_else(|| panic!("no text in {response}"))
}

/// One end of a connection.
pub struct Wire {
    pub reader: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    pub writer: Option<Box<dyn AsyncWrite + Send + Unpin>>,
}

impl Wire {
    pub fn new(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        Self { reader: BufReader::new(Box::new(reader)), writer: Some(Box::new(writer)) }
    }

    /// A wire, and the transport at its other end.
    pub fn pair() -> (Self, Lines<DuplexStream, DuplexStream>) {
        let ((our_in, their_out), (their_in, our_out)) =
            (tokio::io::duplex(1 << 16), tokio::io::duplex(1 << 16));
        (Self::new(our_in, our_out), Lines::new(their_in, their_out))
    }

    /// A wire to `server`, in memory.
    pub fn to(server: &Server) -> Self {
        let (wire, transport) = Self::pair();
        tokio::spawn(server.serve(transport));
        wire
    }

    /// A wire to a child process, whose standard error is piped.
    pub fn spawn(program: &str, args: &[&str]) -> (Self, Child) {
        let mut command = Command::new(program);
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        (Self::new(child.stdout.take().unwrap(), child.stdin.take().unwrap()), child)
    }

    pub async fn send_bytes(&mut self, bytes: impl AsRef<[u8]>) {
        bounded(self.writer.as_mut().unwrap().write_all(bytes.as_ref())).await.unwrap();
    }

    pub async fn send(&mut self, message: &Value) {
        self.send_bytes(format!("{message}\n")).await;
    }

    /// The next message, or `None` at the end of the stream.
    pub async fn next(&mut self) -> Option<Value> {
        let mut line = String::new();
        bounded(self.reader.read_line(&mut line)).await.unwrap();
        (!line.is_empty())
            .then(|| serde_json::from_str(&line).unwrap_or_else(|_| panic!("not JSON: {line}")))
    }

    pub async fn receive(&mut self) -> Value {
        self.next().await.expect("the stream ended")
    }

    /// Sends a message and receives one.
    pub async fn ask(&mut self, message: &Value) -> Value {
        self.send(message).await;
        self.receive().await
    }

    /// Opens a legacy session.
    pub async fn handshake(&mut self, version: &str) -> Value {
        let response = self.ask(&initialize(version)).await;
        self.send(&notification("notifications/initialized", json!({}))).await;
        response["result"].clone()
    }

    /// Closes the input, and gathers all that still comes.
    pub async fn finish(&mut self) -> Vec<Value> {
        self.writer = None;
        let mut rest = Vec::new();
        while let Some(message) = self.next().await {
            rest.push(message);
        }
        rest
    }

    /// As a server: receives a request, which must be for `method`.
    pub async fn expect(&mut self, method: &str) -> Value {
        let request = self.receive().await;
        assert_eq!(request["method"], method, "{request}");
        request
    }

    /// As a server: answers `request`.
    pub async fn reply(&mut self, request: &Value, result: Value) {
        self.send(&json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })).await;
    }

    /// As a server: refuses `request`.
    pub async fn refuse(&mut self, request: &Value, code: i64, data: Value) {
        let error = json!({ "code": code, "message": "refused", "data": data });
        self.send(&json!({ "jsonrpc": "2.0", "id": request["id"], "error": error })).await;
    }

    /// As a server: receives a request for `method`, and answers it.
    pub async fn answer(&mut self, method: &str, result: Value) -> Value {
        let request = self.expect(method).await;
        self.reply(&request, result).await;
        request
    }
}

/// What a 2026-07-28 server with tools and resources says to `server/discover`.
pub fn discovery() -> Value {
    json!({ "supportedVersions": ["2026-07-28"], "capabilities": { "tools": {}, "resources": {} } })
}

/// What a server with tools and resources says to `initialize`.
pub fn greeting(version: &str) -> Value {
    let capabilities = json!({ "tools": {}, "resources": { "subscribe": true } });
    json!({ "protocolVersion": version, "capabilities": capabilities, "serverInfo": { "name": "mock", "version": "1" } })
}

/// A tool's result with one text.
pub fn said(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}
