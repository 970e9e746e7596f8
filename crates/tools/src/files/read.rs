use std::io::{BufRead, BufReader, Read};

use serde::Deserialize;
use serde_json::json;
use turnhouse_home::text;
use turnhouse_protocol::extension::ToolSpec;

use crate::{ToolError, Workspace};

/// Room for the note that says how to read on.
const NOTE_BYTES: usize = 96;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Input {
    path: String,
    offset: Option<u64>,
    limit: Option<u64>,
}

impl Input {
    pub(crate) fn whole(path: &str) -> Self {
        Self { path: path.to_owned(), offset: None, limit: None }
    }
}

pub(crate) fn spec() -> ToolSpec {
    let schema = json!({
        "type": "object",
        "properties": {
            "path": {"type": "string", "description": "The file's path in the workspace"},
            "offset": {"type": "integer", "minimum": 1, "description": "The first line, from 1"},
            "limit": {"type": "integer", "minimum": 1, "description": "The most lines to read"},
        },
        "required": ["path"],
        "additionalProperties": false,
    });
    let mut spec = ToolSpec::new("read", "Read a file", schema);
    spec.read_only = true;
    spec
}

pub(crate) fn run(
    workspace: &Workspace,
    input: &Input,
    max_bytes: usize,
) -> Result<String, ToolError> {
    let mut file = BufReader::new(text::decoded(workspace.open_file(&input.path)?));
    let first = input.offset.unwrap_or(1).max(1);
    for number in 1..first {
        let skipped = file.skip_until(b'\n')? > 0;
        if file.fill_buf()?.is_empty() {
            return Err(ToolError::PastEnd(number - 1 + u64::from(skipped)));
        }
    }

    let room = max_bytes.saturating_sub(NOTE_BYTES).max(1);
    let end = first.saturating_add(input.limit.unwrap_or(u64::MAX).max(1));
    let mut page = String::new();
    for number in first.. {
        let Some(line) = next_line(&mut file, room)? else { break };
        let fits = page.len() + line.len() <= room;
        if number == first && !fits {
            let next = number + 1;
            page = format!(
                "{}\n[Line {number} is cut. The next has offset {next}.]",
                text::cut(&line, room)
            );
            break;
        }
        if number == end || !fits {
            page += &format!("[There is more. Read on with offset {number}.]");
            break;
        }
        page += &line;
    }
    Ok(page)
}

/// A line with CRLF as LF. Of one longer than `room`, only enough is read to show that it is.
fn next_line(file: &mut impl BufRead, room: usize) -> Result<Option<String>, ToolError> {
    let mut line = Vec::new();
    if file.take((room as u64).saturating_add(4)).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.contains(&0) {
        return Err(ToolError::Binary);
    }
    if line.ends_with(b"\r\n") {
        line.remove(line.len() - 2);
    }
    Ok(Some(String::from_utf8_lossy(&line).into_owned()))
}
