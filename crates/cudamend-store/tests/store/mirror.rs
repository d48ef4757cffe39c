//! A mirror on loopback that misbehaves on request. The program's tests use it too.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Closes the connection after this many bytes.
    Cut(usize),
    /// Sends this many bytes, then nothing.
    Stall(usize),
    /// Changes one byte.
    Corrupt(usize),
    TooLong,
    Status(u16),
    IgnoreRange,
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// What happens to the next requests for archives.
    pub faults: VecDeque<Fault>,
    /// The offset that each request for an archive asked for.
    pub starts: Vec<usize>,
    pub requests: usize,
}

pub struct Mirror {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Mirror {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mirror = Self { address: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = Arc::clone(&mirror.state);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                std::thread::spawn(move || answer(stream, &state));
            }
        });
        mirror
    }

    pub fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Adds an archive and its place in a manifest. `keys` are the platform and, for cuDNN, the CUDA variant.
    pub fn publish(&self, product: &str, label: &str, name: &str, keys: &[&str], archive: Vec<u8>) {
        let (platform, variant) = (keys[0], keys.get(1).map(|variant| format!("_{variant}")).unwrap_or_default());
        let end = if platform.starts_with("windows") { "zip" } else { "tar.xz" };
        let path = format!("{name}/{platform}/{name}-{platform}-{label}{variant}-archive.{end}");
        self.edit(product, label, |manifest| {
            let component = &mut manifest[name];
            for (key, value) in [("name", name), ("license", "CUDA Toolkit"), ("version", label)] {
                component[key] = json!(value);
            }
            if keys.len() > 1 {
                component["cuda_variant"] = json!(["11", "12"]);
            }
            *keys.iter().fold(component, |value, key| &mut value[key]) = json!({
                "relative_path": path,
                "sha256": hex::encode(Sha256::digest(&archive)),
                "md5": "0".repeat(32),
                "size": archive.len().to_string(),
            });
        });
        self.state().files.insert(format!("/{product}/redist/{path}"), archive);
    }

    pub fn edit(&self, product: &str, label: &str, change: impl FnOnce(&mut Value)) {
        let mut state = self.state();
        let file = state.files.entry(format!("/{product}/redist/redistrib_{label}.json")).or_default();
        let empty = json!({ "release_date": "2022-10-03", "release_label": label, "release_product": product });
        let mut manifest = serde_json::from_slice(file).unwrap_or(empty);
        change(&mut manifest);
        *file = manifest.to_string().into_bytes();
    }
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let lines: Vec<_> = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let (method, rest) = lines.first().and_then(|line| line.split_once(' ')).unwrap_or_default();
    let target = rest.split(' ').next().unwrap_or_default();
    // Asked as a proxy, it serves its own files.
    let path = target.strip_prefix("http://").and_then(|rest| Some(&rest[rest.find('/')?..])).unwrap_or(target);
    let is_archive = [".tar.xz", ".tar.bz2", ".zip", ".whl"].iter().any(|end| path.ends_with(end));
    let range = lines.iter().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
    let range = range.map(|(first, last)| (first.parse::<usize>().ok(), last.parse::<usize>().ok()));
    let mut state = state.lock().unwrap();
    state.requests += 1;
    let fault = (is_archive && method == "GET").then(|| {
        state.starts.push(range.and_then(|(first, _)| first).unwrap_or(0));
        state.faults.pop_front()
    });
    let (fault, file) = (fault.flatten(), state.files.get(path).cloned());
    drop(state);
    let mut content_range = String::new();
    let (status, mut body) = match (fault, file, range) {
        (Some(Fault::Status(status)), ..) => (status, Vec::new()),
        (_, None, _) => (404, Vec::new()),
        (Some(Fault::IgnoreRange), Some(file), _) | (_, Some(file), None) => (200, file),
        (_, Some(file), Some(range)) => {
            let (start, end) = match range {
                (Some(first), last) => (first, last.map_or(file.len(), |last| file.len().min(last + 1))),
                (None, length) => (file.len().saturating_sub(length.unwrap_or(0)), file.len()),
            };
            content_range = format!("content-range: bytes {start}-{}/{}\r\n", end.saturating_sub(1), file.len());
            (206, file[start..end].to_vec())
        }
    };
    let within = |at: usize, body: &[u8]| at.min(body.len().saturating_sub(1));
    match fault {
        Some(Fault::Corrupt(at)) => {
            let at = within(at, &body);
            body[at] ^= 1;
        }
        Some(Fault::TooLong) => body.extend([0; 100]),
        _ => {}
    }
    let kind = if path.ends_with('/') { "text/html" } else { "application/octet-stream" };
    write!(stream, "HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\ncontent-length: {}\r\n", body.len())?;
    write!(stream, "{content_range}connection: close\r\n\r\n")?;
    if method == "HEAD" {
        return Ok(());
    }
    if let Some(Fault::Cut(at) | Fault::Stall(at)) = fault {
        body.truncate(within(at, &body));
    }
    stream.write_all(&body)?;
    if let Some(Fault::Stall(_)) = fault {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}
