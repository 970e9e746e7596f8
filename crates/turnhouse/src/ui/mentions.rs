//! `@file` in a typed prompt, which adds that file to it.

use std::{fs::File, io::Read};

use turnhouse_home::{paths, text};
use turnhouse_protocol::{Block, Content};

use super::{prompt, terminal};
use crate::failure::Failure;

const MAX_TEXT_BYTES: u64 = 256 * 1024;

/// The prompt, and after it each file that it mentions. A word that names no file is only a word.
pub(crate) fn expand(line: &str) -> Result<Content, Failure> {
    let mut blocks = vec![Block::text(line)];
    let mut seen = Vec::new();
    for written in mentions(line) {
        // A sentence may go on right after the name.
        let spellings = [&*written, written.trim_end_matches(['.', ',', ';', ':', '?', '!', ')'])];
        match spellings
            .into_iter()
            .map(|name| (name, paths::as_typed(name)))
            .find(|(_, path)| path.is_file())
        {
            Some((_, path)) if seen.contains(&path) => {}
            Some((name, path)) => {
                blocks.push(block(name, &path)?);
                terminal::note(format!("  with {name}"));
                seen.push(path);
            }
            None if written.contains(['/', '.']) && !paths::as_typed(&written).is_dir() => {
                terminal::note(format!("note: there is no file {written}, so that stays text"));
            }
            None => {}
        }
    }
    Ok(if seen.is_empty() { line.into() } else { blocks.into() })
}

/// A backslash keeps a space in a name, as completion writes it.
fn mentions(line: &str) -> Vec<String> {
    let line = line.replace("\\ ", "\0");
    let words =
        line.split_whitespace().filter_map(|word| word.trim_start_matches('(').strip_prefix('@'));
    words.filter(|word| !word.is_empty()).map(|word| word.replace('\0', " ")).collect()
}

fn block(name: &str, path: &std::path::Path) -> Result<Block, Failure> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| prompt::unusable(path, error))?;
    if turnhouse_workspace::attachment_type(&bytes).is_some() {
        return prompt::attachment(path);
    }
    let text = text::lossy(&bytes)?;
    if text.contains('\0') {
        return Err(prompt::unusable(path, "it is binary, and neither an image nor a PDF"));
    }
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(prompt::unusable(
            path,
            "it is over 256 KiB; leave out the @, and the model can read parts of it",
        ));
    }
    Ok(Block::text(format!("\n\n<file path={name:?}>\n{}\n</file>", text.trim_end_matches('\n'))))
}
