//! Cutting a byte stream into messages. A reader never holds more than its limit, whatever is sent.

use std::io::{self, Write};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

const HEADER: &str = "content-length:";
const MAX_HEADER_LINE_BYTES: usize = 1024;

/// How the end of a message is marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// One message a line.
    Lines,
    /// `Content-Length: N`, a blank line, then N bytes.
    ContentLength,
}

impl Framing {
    pub(crate) fn encode(self, message: &[u8], out: &mut Vec<u8>) {
        if self == Self::ContentLength {
            // Writing to a Vec cannot fail.
            let _ = write!(out, "Content-Length: {}\r\n\r\n", message.len());
        }
        out.extend_from_slice(message);
        if self == Self::Lines {
            out.push(b'\n');
        }
    }
}

/// One piece of a stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    Message(Vec<u8>),
    /// Text between frames, such as a stray `print`. Only the end of a long line is kept.
    Stray(Vec<u8>),
    /// Reported as soon as the limit is passed. With [`Framing::Lines`], reading can go on.
    Oversized,
}

/// Reads frames of at most `max_bytes`. It gives the same frames however the bytes are split.
pub struct FrameReader<R> {
    reader: BufReader<R>,
    framing: Framing,
    max_bytes: usize,
    /// Set once a line has been reported as oversized, so that the next read skips the rest of it.
    in_oversized_line: bool,
    /// The length from a header whose blank line has not come yet.
    announced_length: Option<usize>,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(reader: R, framing: Framing, max_bytes: usize) -> Self {
        let reader = BufReader::new(reader);
        Self { reader, framing, max_bytes, in_oversized_line: false, announced_length: None }
    }

    /// The next frame, or `None` at the end of the stream. Not cancel safe.
    pub async fn next(&mut self) -> io::Result<Option<Frame>> {
        match self.framing {
            Framing::Lines => self.next_line().await,
            Framing::ContentLength => self.next_sized().await,
        }
    }

    async fn next_line(&mut self) -> io::Result<Option<Frame>> {
        if std::mem::take(&mut self.in_oversized_line) {
            self.end_of_line().await?;
        }
        loop {
            let mut line = Vec::new();
            let with_newline = (self.max_bytes as u64).saturating_add(1);
            (&mut self.reader).take(with_newline).read_until(b'\n', &mut line).await?;
            if line.is_empty() {
                return Ok(None);
            }
            let has_newline = line.pop_if(|last| *last == b'\n').is_some();
            if !has_newline && line.len() > self.max_bytes {
                self.in_oversized_line = true;
                return Ok(Some(Frame::Oversized));
            }
            if !line.trim_ascii().is_empty() {
                return Ok(Some(Frame::Message(line)));
            }
        }
    }

    async fn next_sized(&mut self) -> io::Result<Option<Frame>> {
        while let Some(line) = self.end_of_line().await? {
            let line = line.trim_ascii();
            if let Some((before, length)) = split_header(line) {
                if length > self.max_bytes {
                    return Ok(Some(Frame::Oversized));
                }
                self.announced_length = Some(length);
                if !before.is_empty() {
                    return Ok(Some(Frame::Stray(before.to_vec())));
                }
            } else if line.is_empty() {
                if let Some(length) = self.announced_length.take() {
                    let mut body = Vec::new();
                    (&mut self.reader).take(length as u64).read_to_end(&mut body).await?;
                    return Ok((body.len() == length).then_some(Frame::Message(body)));
                }
            } else if self.announced_length.is_none() {
                return Ok(Some(Frame::Stray(line.to_vec())));
            }
        }
        Ok(None)
    }

    /// Reads a line of any length and keeps its end, which is where a header would be.
    async fn end_of_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        loop {
            let mut piece = (&mut self.reader).take(MAX_HEADER_LINE_BYTES as u64);
            if piece.read_until(b'\n', &mut line).await? == 0 {
                return Ok((!line.is_empty()).then_some(line));
            }
            line.drain(..line.len().saturating_sub(MAX_HEADER_LINE_BYTES));
            if line.ends_with(b"\n") {
                return Ok(Some(line));
            }
        }
    }
}

/// Splits a line into the text before its `Content-Length` header, and the length.
///
/// The header need not start the line, since a stray `print` need not end with a newline.
fn split_header(line: &[u8]) -> Option<(&[u8], usize)> {
    let at =
        line.windows(HEADER.len()).rposition(|at| at.eq_ignore_ascii_case(HEADER.as_bytes()))?;
    let digits = str::from_utf8(line[at + HEADER.len()..].trim_ascii()).ok()?;
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| (&line[..at], digits.parse().unwrap_or(usize::MAX)))
}

#[cfg(test)]
mod properties;

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// Reads `input` through a pipe that holds one byte at a time.
    async fn frames(framing: Framing, max_bytes: usize, input: impl Into<Vec<u8>>) -> Vec<Frame> {
        let (mut writer, reader) = tokio::io::duplex(1);
        let input = input.into();
        tokio::spawn(async move { writer.write_all(&input).await });
        let mut reader = FrameReader::new(reader, framing, max_bytes);
        let mut frames = Vec::new();
        while let Some(frame) = reader.next().await.unwrap() {
            frames.push(frame);
        }
        frames
    }

    fn message(text: &str) -> Frame {
        Frame::Message(text.into())
    }

    #[tokio::test]
    async fn lines_go_on_after_an_oversized_one() {
        assert_eq!(
            frames(Framing::Lines, 4, "1234\n\r\n12345678\n日\nend").await,
            [message("1234"), Frame::Oversized, message("日"), message("end")]
        );
    }

    #[tokio::test]
    async fn stray_text_does_not_break_sized_frames() {
        let input = "banner\n\nhalfContent-Length: 3\r\nX: y\r\n\r\n日content-length:2\n\n{}";
        assert_eq!(
            frames(Framing::ContentLength, 10, input).await,
            [
                Frame::Stray("banner".into()),
                Frame::Stray("half".into()),
                message("日"),
                message("{}")
            ]
        );
    }

    #[tokio::test]
    async fn a_header_is_found_after_a_very_long_stray_line() {
        let input = "x".repeat(5000) + "Content-Length: 2\r\n\r\n{}";
        assert_eq!(frames(Framing::ContentLength, 10, input).await[1], message("{}"));
    }

    #[tokio::test]
    async fn a_sized_frame_is_refused_by_its_header_and_dropped_when_cut() {
        let huge = "Content-Length: 99999999999999999999999\r\n\r\n";
        assert_eq!(frames(Framing::ContentLength, 10, huge).await, [Frame::Oversized]);
        assert_eq!(frames(Framing::ContentLength, 10, "Content-Length: 5\r\n\r\n{}").await, []);
    }
}
