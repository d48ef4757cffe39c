//! The protocol on stdio, one message to a line. Unlike rmcp's own transport it answers every request: one that is
//! malformed or too long gets its cause, and the end of the input waits for the calls that are still running.

use std::collections::HashSet;
use std::io::{self, BufRead, Read, Write};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ServerJsonRpcMessage};
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

const LONGEST_MESSAGE: u64 = 16 << 20;

/// The ids of the requests that have no answer yet.
#[derive(Default)]
struct Pending {
    ids: Mutex<HashSet<String>>,
    changed: Condvar,
}

impl Pending {
    fn update(&self, change: impl FnOnce(&mut HashSet<String>) -> bool) -> bool {
        let has_changed = change(&mut self.ids.lock().unwrap_or_else(PoisonError::into_inner));
        self.changed.notify_all();
        has_changed
    }

    fn wait_until_empty(&self) {
        let ids = self.ids.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.changed.wait_while(ids, |ids| !ids.is_empty()));
    }
}

/// One line of the input, without its end.
struct Line<'i, R> {
    input: &'i mut R,
    has_ended: bool,
}

impl<R: BufRead> Read for Line<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_ended {
            return Ok(0);
        }
        let available = self.input.fill_buf()?;
        let available = &available[..available.len().min(buffer.len())];
        let end = available.iter().position(|&byte| byte == b'\n');
        let count = end.unwrap_or(available.len());
        buffer[..count].copy_from_slice(&available[..count]);
        self.has_ended = end.is_some();
        self.input.consume(count + usize::from(self.has_ended));
        Ok(count)
    }
}

/// The id of a message whose other fields may be unusable. Those are skipped without being kept.
fn id_of(message: impl Read) -> Value {
    #[derive(Deserialize)]
    struct Envelope {
        id: Value,
    }
    serde_json::from_reader(io::BufReader::new(message)).map_or(Value::Null, |envelope: Envelope| envelope.id)
}

fn print(message: &Value) -> io::Result<()> {
    let mut output = io::stdout().lock();
    writeln!(output, "{message}")?;
    output.flush()
}

fn refuse(id: &Value, error: ErrorData) -> io::Result<()> {
    print(&json!({ "jsonrpc": "2.0", "id": id, "error": error }))
}

/// What is wrong with a message that has an id, and that rmcp does not take for a request.
fn defect_of(message: &Value) -> &'static str {
    match message {
        Value::Array(_) => "batches are not supported: send one request to a line",
        Value::Object(_) if message["jsonrpc"] != "2.0" => "`jsonrpc` must be \"2.0\"",
        Value::Object(_) if !message["method"].is_string() => "`method` must be a string",
        Value::Object(_) if !message["id"].is_string() && !message["id"].is_i64() => {
            "`id` must be a string or an integer"
        }
        Value::Object(_) => "`params` must be an object",
        _ => "a request must be a JSON object",
    }
}

fn read_messages(messages: &mpsc::UnboundedSender<ClientJsonRpcMessage>, pending: &Pending) -> io::Result<()> {
    let (mut input, mut has_started) = (io::stdin().lock(), false);
    while !input.fill_buf()?.is_empty() {
        let (mut line, mut bytes) = (Line { input: &mut input, has_ended: false }, Vec::new());
        if line.by_ref().take(LONGEST_MESSAGE + 1).read_to_end(&mut bytes)? as u64 > LONGEST_MESSAGE {
            let id = id_of(bytes.as_slice().chain(&mut line));
            io::copy(&mut line, &mut io::sink())?;
            let cause = format!("the request is over {} MiB: give `explain` a log as a file", LONGEST_MESSAGE >> 20);
            refuse(&id, ErrorData::invalid_request(cause, None))?;
            continue;
        }
        let text = encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0;
        let message: Value = match serde_json::from_str(&text) {
            Ok(message) => message,
            Err(_) if text.trim().is_empty() => continue,
            Err(error) => {
                let cause = format!("the request is not valid JSON: {error}");
                refuse(&id_of(text.as_bytes()), ErrorData::new(ErrorCode::PARSE_ERROR, cause, None))?;
                continue;
            }
        };
        let is_response = message.get("result").or(message.get("error")).is_some();
        let is_notification = message.get("id").is_none() && message["method"].is_string();
        match ClientJsonRpcMessage::deserialize(&message) {
            Ok(request @ ClientJsonRpcMessage::Request(_)) => {
                if !pending.update(|ids| ids.insert(message["id"].to_string())) {
                    refuse(&message["id"], ErrorData::invalid_request("a running request has this `id`", None))?;
                    continue;
                }
                has_started |= message["method"] == "initialize" || message["params"].get("_meta").is_some();
                messages.send(request).map_err(io::Error::other)?;
            }
            // rmcp would end the session at a notification that comes before it has started.
            Ok(notification) if is_notification && has_started => {
                if message["method"] == "notifications/cancelled" {
                    pending.update(|ids| ids.remove(&message["params"]["requestId"].to_string()));
                }
                messages.send(notification).map_err(io::Error::other)?;
            }
            _ if is_notification || is_response => {}
            _ => refuse(&message["id"], ErrorData::invalid_request(defect_of(&message), None))?,
        }
    }
    pending.wait_until_empty();
    Ok(())
}

pub struct Stdio {
    messages: mpsc::UnboundedReceiver<ClientJsonRpcMessage>,
    pending: Arc<Pending>,
}

impl Stdio {
    pub fn start() -> Self {
        let ((sender, messages), pending) = (mpsc::unbounded_channel(), Arc::new(Pending::default()));
        let shared = Arc::clone(&pending);
        std::thread::spawn(move || read_messages(&sender, &shared));
        Self { messages, pending }
    }
}

impl rmcp::transport::Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let message = json!(message);
        let outcome = print(&message);
        if message.get("method").is_none() {
            self.pending.update(|ids| ids.remove(&message["id"].to_string()));
        }
        std::future::ready(outcome)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.messages.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
