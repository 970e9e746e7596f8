//! Reading a file's lines in either direction, with bounded memory.

use std::{
    fs::File,
    io::{self, BufRead, Read},
    os::unix::fs::FileExt,
};

/// No record comes near this. A longer line is damage, and only part of it is held in memory.
const MAX_LINE_BYTES: usize = 1024 * 1024;
const CHUNK_BYTES: u64 = 16 * 1024;

pub(super) struct Line {
    pub(super) text: Vec<u8>,
    pub(super) has_newline: bool,
}

pub(super) fn read_line(reader: &mut impl BufRead) -> io::Result<Option<Line>> {
    let mut text = Vec::new();
    let read = reader.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut text)?;
    let mut has_newline = text.pop_if(|last| *last == b'\n').is_some();
    if !has_newline && read == MAX_LINE_BYTES {
        reader.skip_until(b'\n')?;
        has_newline = !reader.fill_buf()?.is_empty();
    }
    Ok((read > 0).then_some(Line { text, has_newline }))
}

/// The pieces between a file's newlines, last first, each with its offset. The first piece is
/// what follows the last newline, so it is empty in a sound file.
pub(super) struct Backwards<'a> {
    file: &'a File,
    /// The bytes from `start` up to the end of the next piece.
    buffer: Vec<u8>,
    start: u64,
    done: bool,
}

impl<'a> Backwards<'a> {
    pub(super) fn new(file: &'a File, length: u64) -> Self {
        Self { file, buffer: Vec::new(), start: length, done: false }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<(u64, Vec<u8>)>> {
        while !self.done {
            if let Some(newline) = memchr::memrchr(b'\n', &self.buffer) {
                let piece = self.buffer.split_off(newline + 1);
                self.buffer.pop();
                return Ok(Some((self.start + newline as u64 + 1, piece)));
            }
            if self.start == 0 {
                self.done = true;
                return Ok(Some((0, std::mem::take(&mut self.buffer))));
            }
            let size = self.start.min(CHUNK_BYTES);
            self.start -= size;
            let mut chunk = vec![0; size as usize];
            self.file.read_exact_at(&mut chunk, self.start)?;
            self.buffer.truncate(MAX_LINE_BYTES);
            chunk.append(&mut self.buffer);
            self.buffer = chunk;
        }
        Ok(None)
    }
}
