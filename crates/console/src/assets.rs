//! The page's files, which are in the binary. They hold nothing of the user's, so they need no sign-in.

use axum::{
    http::{Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use base64::prelude::*;
use include_dir::{Dir, File, include_dir};
use sha2::{Digest, Sha256};

use crate::error::ConsoleError;

static PAGE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/page");
const INDEX: &str = "index.html";

pub(crate) async fn serve(uri: Uri) -> Result<Response, ConsoleError> {
    let path = uri.path().trim_start_matches('/');
    let is_a_script_or_style =
        [".js", ".mjs", ".css", ".map"].iter().any(|end| path.ends_with(end));
    // Any other path is a screen's address, which the page reads for itself.
    let screen =
        || PAGE.get_file(INDEX).filter(|_| !is_a_script_or_style && !path.starts_with("api/"));
    let file = PAGE.get_file(path).or_else(screen).ok_or(ConsoleError::NoPage)?;
    let media_type = match file.path().extension().and_then(|it| it.to_str()) {
        Some("html") => "text/html; charset=utf-8",
        Some("js" | "mjs") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, media_type)], file.contents()).into_response())
}

/// An import map has to be inline, so the content security policy names it by this.
pub(crate) fn import_map_digest() -> String {
    let index = PAGE.get_file(INDEX).and_then(File::contents_utf8).unwrap_or_default();
    let map = index
        .split_once(r#"<script type="importmap">"#)
        .and_then(|(_, rest)| rest.split_once("</script>"))
        .map_or("", |(map, _)| map);
    // A browser reads CRLF as LF, and a checkout may have the former.
    format!("sha256-{}", BASE64_STANDARD.encode(Sha256::digest(map.replace('\r', ""))))
}
