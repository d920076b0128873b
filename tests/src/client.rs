//! An HTTP/1.1 client whose caller controls every byte.

use std::io;

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

/// A request to a loopback port.
#[derive(Clone)]
#[must_use]
pub struct Request {
    port: u16,
    head: String,
    body: Vec<u8>,
    chunk_size: Option<usize>,
}

/// A `POST` request.
pub fn post(port: u16, target: &str) -> Request {
    Request::new("POST", port, target)
}

/// A `GET` request.
pub fn get(port: u16, target: &str) -> Request {
    Request::new("GET", port, target)
}

impl Request {
    /// A request with no body.
    pub fn new(method: &str, port: u16, target: &str) -> Self {
        Self {
            port,
            head: format!("{method} {target} HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\n"),
            body: Vec::new(),
            chunk_size: None,
        }
    }

    /// The same request to another port.
    pub fn to(&self, port: u16) -> Self {
        Self {
            port,
            ..self.clone()
        }
    }

    /// The same request with one more header line.
    pub fn header(&self, name: &str, value: impl std::fmt::Display) -> Self {
        let head = format!("{}{name}: {value}\r\n", self.head);
        Self {
            head,
            ..self.clone()
        }
    }

    /// The same request with `host` as its `Host` header.
    pub fn host(&self, host: &str) -> Self {
        let default_line = format!("host: 127.0.0.1:{}\r\n", self.port);
        Self {
            head: (self.head).replacen(&default_line, &format!("host: {host}\r\n"), 1),
            ..self.clone()
        }
    }

    /// The same request with a body.
    pub fn body(&self, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self {
            body,
            ..self.header("content-type", content_type)
        }
    }

    /// The same request with a JSON body.
    pub fn json(&self, body: impl Into<Vec<u8>>) -> Self {
        self.body("application/json", body)
    }

    /// The same request with a form as its body.
    pub fn form(&self, body: impl Into<Vec<u8>>) -> Self {
        self.body("application/x-www-form-urlencoded", body)
    }

    /// The same request with its body in chunks of this size.
    pub fn in_chunks(&self, size: usize) -> Self {
        Self {
            chunk_size: Some(size),
            ..self.clone()
        }
    }

    /// The serialized request.
    #[must_use]
    pub fn bytes(&self) -> Vec<u8> {
        let Some(size) = self.chunk_size else {
            let head = format!("{}content-length: {}\r\n\r\n", self.head, self.body.len());
            return [head.as_bytes(), &self.body].concat();
        };
        let mut bytes = format!("{}transfer-encoding: chunked\r\n\r\n", self.head).into_bytes();
        for chunk in self.body.chunks(size).chain([&[][..]]) {
            bytes.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        bytes
    }

    /// Sends it over a new connection, and does not wait for the response.
    pub async fn start(&self) -> Connection {
        let mut connection = Connection::open(self.port).await.unwrap();
        // A server may respond and close before it has the whole body.
        let _ = connection.write(&self.bytes()).await;
        connection
    }

    /// Sends it over a new connection.
    pub async fn send(&self) -> Response {
        self.start().await.response().await.unwrap()
    }

    /// Sends it, and returns the status.
    pub async fn status(&self) -> u16 {
        self.send().await.status
    }
}

/// A connection, which can be used again after each response.
pub struct Connection(BufReader<TcpStream>);

impl Connection {
    /// Connects to a loopback port.
    pub async fn open(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Writes bytes as they are.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await
    }

    /// Shuts down the write half of the connection.
    pub async fn finish_writing(&mut self) {
        self.0.shutdown().await.unwrap();
    }

    /// Sends `request`, and reads its response.
    pub async fn send(&mut self, request: &Request) -> io::Result<Response> {
        self.write(&request.bytes()).await?;
        self.response().await
    }

    /// Ends the connection with a TCP reset.
    pub fn reset(self) {
        let _ = self.0.get_ref().set_zero_linger();
    }

    /// Reads a response up to its body.
    pub async fn head(&mut self) -> io::Result<Response> {
        let status = self.read_line().await?[9..12]
            .parse()
            .map_err(io::Error::other)?;
        let mut headers = Vec::new();
        while let Some((name, value)) = self.read_line().await?.split_once(':') {
            headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        let body = Vec::new();
        Ok(Response {
            status,
            headers,
            body,
        })
    }

    /// Reads lines until one contains `text`.
    pub async fn read_until(&mut self, text: &str) -> io::Result<()> {
        let mut line = Vec::new();
        while !String::from_utf8_lossy(&line).contains(text) {
            if self.0.read_until(b'\n', &mut line).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    /// Reads a whole response.
    pub async fn response(&mut self) -> io::Result<Response> {
        let head = self.head().await?;
        self.rest(head).await
    }

    /// Reads the body that follows `response`'s head.
    pub async fn rest(&mut self, mut response: Response) -> io::Result<Response> {
        if let Some(length) = response.header("content-length") {
            response.body = self
                .read_bytes(length.parse().map_err(io::Error::other)?)
                .await?;
        } else if response.header("transfer-encoding").is_some() {
            loop {
                let size = usize::from_str_radix(&self.read_line().await?, 16)
                    .map_err(io::Error::other)?;
                response
                    .body
                    .extend(&self.read_bytes(size + 2).await?[..size]);
                if size == 0 {
                    break;
                }
            }
        }
        Ok(response)
    }

    async fn read_line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line).await?;
        let line = line
            .strip_suffix("\r\n")
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(line.into())
    }

    async fn read_bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).await?;
        Ok(bytes)
    }
}

/// A response.
#[derive(Debug)]
pub struct Response {
    /// Its status.
    pub status: u16,
    /// Its header lines in order, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// Its body.
    pub body: Vec<u8>,
}

impl Response {
    /// A header's first line.
    #[must_use]
    pub fn header(&self, name: &str) -> Option<&str> {
        let line = self.headers.iter().find(|line| line.0 == name);
        line.map(|line| line.1.as_str())
    }

    /// The body as text.
    #[must_use]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// The body as JSON.
    #[must_use]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }

    /// Whether it is marked as a replay.
    #[must_use]
    pub fn is_replayed(&self) -> bool {
        self.header("idempotent-replayed") == Some("true")
    }

    /// The status, then a refusal's code or `replayed`: `201`, `409 duplicate_request`.
    #[must_use]
    pub fn summary(&self) -> String {
        match self.header("content-type") {
            _ if self.is_replayed() => format!("{} replayed", self.status),
            Some("application/problem+json") => {
                format!("{} {}", self.status, self.json()["code"].as_str().unwrap())
            }
            _ => self.status.to_string(),
        }
    }
}
