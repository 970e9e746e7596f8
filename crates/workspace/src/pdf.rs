//! A PDF's text. Each is parsed in a sandboxed process of its own, since a small file can take any
//! amount of time or memory to unpack, and the parser panics on some.

use std::{
    io::{self, Read},
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    time::Duration,
};

use base64::{prelude::BASE64_STANDARD, read::DecoderReader};
use pdf_extract::{
    Dictionary, Document, Object, ObjectId, PlainTextOutput, decode_text_string, output_doc_page,
};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
    time::timeout,
};
use turnhouse_home::text;
use turnhouse_process::{Child, Pipes};

/// The hidden subcommand that must call `serve`.
pub const COMMAND: &str = "pdf-text";

/// Stands in the text for a page that is blank or scanned, or for what follows a font that is not known.
pub const GAP: &str = "[No text can be read here.]";

const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_MEMORY_BYTES: u64 = 1 << 30;
const MAX_SECONDS: u64 = 60;

static PARSERS: Semaphore = Semaphore::const_new(4);

#[derive(Serialize, Deserialize)]
pub struct Contents {
    /// Empty if no page has any, as in a scan.
    pub text: String,
    pub pages: u64,
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum PdfError {
    #[error("its data is not base64")]
    Encoding,
    #[error("it is damaged, or is not a PDF")]
    Damaged,
    #[error("it needs a password")]
    Locked,
    #[error("it is damaged, or takes more than 1 GiB of memory to read")]
    Crashed,
    #[error("reading it takes more than {MAX_SECONDS} seconds")]
    Slow,
    #[error("its reader did not start: {0}")]
    Spawn(String),
}

pub async fn contents(base64: &str, scratch: &Path) -> Result<Contents, PdfError> {
    let _turn = PARSERS.acquire().await;
    let spawned = Child::spawn(crate::helper::program(COMMAND, scratch));
    let (child, Pipes { mut stdin, stdout, .. }) =
        spawned.await.map_err(|error| PdfError::Spawn(error.to_string()))?;
    let exchange = async move {
        // If it stops reading, its answer or its silence says why.
        let _ = stdin.write_all(base64.as_bytes()).await;
        drop(stdin);
        let mut answer = Vec::new();
        // JSON takes up to six bytes for one.
        let _ = stdout.take(8 * MAX_TEXT_BYTES as u64).read_to_end(&mut answer).await;
        serde_json::from_slice(&answer).unwrap_or(Err(PdfError::Crashed))
    };
    let answer = timeout(Duration::from_secs(MAX_SECONDS), exchange).await;
    child.terminate(Duration::ZERO).await;
    answer.unwrap_or(Err(PdfError::Slow))
}

/// Reads a PDF in base64 from stdin, and writes what `contents` gives to stdout.
pub fn serve() -> io::Result<()> {
    let limit = Some(MAX_MEMORY_BYTES);
    // It fails only where a lower limit holds already.
    let _ = setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit });
    let mut bytes = Vec::new();
    let decoded = DecoderReader::new(io::stdin().lock(), &BASE64_STANDARD).read_to_end(&mut bytes);
    let answer = decoded.map_err(|_| PdfError::Encoding).and_then(|_| parse(&bytes));
    io::Write::write_all(&mut io::stdout(), &serde_json::to_vec(&answer)?)
}

fn parse(bytes: &[u8]) -> Result<Contents, PdfError> {
    let mut document = Document::load_mem(bytes).map_err(|_| PdfError::Damaged)?;
    // Many are encrypted only to restrict printing, and open with the empty password.
    if document.is_encrypted() {
        document.decrypt("").map_err(|_| PdfError::Locked)?;
    }
    let pages = document.get_pages();
    if pages.is_empty() {
        return Err(PdfError::Damaged);
    }
    let (mut all, mut has_text) = (String::new(), false);
    for (number, id) in &pages {
        let (page, is_whole) = page_text(&document, *number);
        let mut lines = vec![page.trim().to_owned()];
        lines.extend(filled_fields(&document, *id));
        lines.retain(|line| !line.is_empty());
        has_text |= !lines.is_empty();
        if lines.is_empty() || !is_whole {
            lines.push(GAP.to_owned());
        }
        all += &format!("[Page {number}]\n{}\n", lines.join("\n"));
        if all.len() > MAX_TEXT_BYTES {
            all = text::cut(&all, MAX_TEXT_BYTES).to_owned();
            text::push_note(&mut all, "The rest is left out: the limit is 4 MiB of text.");
            break;
        }
    }
    Ok(Contents { text: if has_text { all } else { String::new() }, pages: pages.len() as u64 })
}

/// As much as can be read, and whether that is all.
fn page_text(document: &Document, number: u32) -> (String, bool) {
    let mut text = String::new();
    let extract = || output_doc_page(document, &mut PlainTextOutput::new(&mut text), number);
    let is_whole = matches!(catch_unwind(AssertUnwindSafe(extract)), Ok(Ok(())));
    (text, is_whole)
}

/// What was typed into a form is kept beside the page's text, not in it.
fn filled_fields(document: &Document, page: ObjectId) -> Vec<String> {
    let entry = |widget: &Dictionary, key: &[u8]| {
        let parent = || widget.get_deref(b"Parent", document)?.as_dict()?.get_deref(key, document);
        match widget.get_deref(key, document).or_else(|_| parent()).ok()? {
            Object::Name(choice) => Some(String::from_utf8_lossy(choice).into_owned()),
            typed => decode_text_string(typed).ok().filter(|typed| !typed.is_empty()),
        }
    };
    let field =
        |widget| Some(format!("[Field {}: {}]", entry(widget, b"T")?, entry(widget, b"V")?));
    document.get_page_annotations(page).unwrap_or_default().into_iter().filter_map(field).collect()
}
