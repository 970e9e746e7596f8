//! The head of an HTTP/1 request: all that is read of a connection before its bytes are passed on.

use std::io;

use http::{HeaderMap, HeaderName, HeaderValue, header};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader},
    net::TcpStream,
};

use crate::error::RequestError;

const MAX_HEAD_BYTES: u64 = 64 * 1024;
const MAX_HEADERS: usize = 256;

pub(crate) struct Head {
    pub(crate) method: String,
    pub(crate) target: String,
    pub(crate) headers: HeaderMap,
    minor_version: u8,
    /// What was read beyond it.
    pub(crate) rest: Vec<u8>,
}

/// Reads up to the blank line that ends a request's or a response's head.
pub(crate) async fn read_lines(stream: impl AsyncBufRead + Unpin) -> io::Result<Vec<u8>> {
    let (mut stream, mut lines) = (stream.take(MAX_HEAD_BYTES), Vec::new());
    while !lines.ends_with(b"\n\r\n") && !lines.ends_with(b"\n\n") {
        if stream.read_until(b'\n', &mut lines).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(lines)
}

impl Head {
    pub(crate) async fn read(client: &mut TcpStream) -> Result<Self, RequestError> {
        let mut reader = BufReader::new(client);
        let lines = read_lines(&mut reader).await;
        let lines =
            lines.map_err(|_| RequestError::Malformed("its head is cut short, or over 64 KiB"))?;
        Self::parse(&lines, reader.buffer().to_vec())
            .ok_or(RequestError::Malformed("it is not HTTP/1"))
    }

    fn parse(lines: &[u8], rest: Vec<u8>) -> Option<Self> {
        let mut slots = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut slots);
        request.parse(lines).ok()?;
        let mut headers = HeaderMap::new();
        for httparse::Header { name, value } in request.headers {
            headers.append(name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value).ok()?);
        }
        let (method, target) = (request.method?.to_owned(), request.path?.to_owned());
        Some(Self { method, target, headers, minor_version: request.version?, rest })
    }

    /// Readies it for the server at `authority`. The connection is to end with this one request, since
    /// the client's next may be for another host.
    pub(crate) fn address_to(&mut self, authority: &str) -> Result<(), RequestError> {
        let host = authority.parse().map_err(|_| RequestError::Malformed("its host is invalid"))?;
        self.headers.insert(header::HOST, host);
        for name in ["proxy-connection", "proxy-authorization", "keep-alive"] {
            self.headers.remove(name);
        }
        if !self.headers.contains_key(header::UPGRADE) {
            self.headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(())
    }

    /// The length of its body. None unless that is stated once, and plainly.
    pub(crate) fn body_bytes(&self) -> Option<u64> {
        match Vec::from_iter(self.headers.get_all(header::CONTENT_LENGTH))[..] {
            _ if self.headers.contains_key(header::TRANSFER_ENCODING) => None,
            [] => Some(0),
            [length] => length.to_str().ok().filter(|it| !it.starts_with('+'))?.parse().ok(),
            _ => None,
        }
    }

    /// With what was read beyond it.
    pub(crate) fn into_bytes(self) -> Vec<u8> {
        let Self { method, target, headers, minor_version, rest } = self;
        let mut bytes = format!("{method} {target} HTTP/1.{minor_version}\r\n").into_bytes();
        for (name, value) in &headers {
            bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        [&bytes[..], b"\r\n", &rest].concat()
    }
}
