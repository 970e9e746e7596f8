//! A file of jobs: one JSON object a line.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use turnhouse_home::text;
use turnhouse_jobs::Spec;

use crate::{failure::Failure, ui::prompt::unusable};

const MAX_BYTES: u64 = 64 << 20;
const MAX_JOBS: usize = 100_000;
/// Enough to show a pattern.
const MAX_FAULTS_SHOWN: usize = 10;

/// `complete` gives each line its defaults, and checks it. If any line is bad, this gives none of them.
pub(super) async fn read(
    path: &Path,
    mut complete: impl AsyncFnMut(Spec) -> Result<Spec, Failure>,
) -> Result<Vec<Spec>, Failure> {
    let text = contents(path).map_err(|error| unusable(path, error))?;
    if text.trim_start().starts_with('[') {
        return Err(unusable(
            path,
            "it is a JSON array; give one object a line, as `jq -c '.[]'` prints",
        ));
    }
    let lines = Vec::from_iter((1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()));
    if !(1..=MAX_JOBS).contains(&lines.len()) {
        return Err(unusable(
            path,
            format!("it has {} jobs, and may have 1 to {MAX_JOBS}", lines.len()),
        ));
    }
    let (mut specs, mut faults) = (Vec::new(), Vec::new());
    for (number, line) in lines {
        match async { complete(parse(line)?).await }.await {
            Ok(spec) => specs.push(spec),
            Err(Failure::Usage(why)) => faults.push(format!("\n  line {number}: {why}")),
            Err(failure) => return Err(failure),
        }
    }
    if faults.is_empty() {
        return Ok(specs);
    }
    let more = faults.len().saturating_sub(MAX_FAULTS_SHOWN);
    faults.truncate(MAX_FAULTS_SHOWN);
    faults.extend((more > 0).then(|| format!("\n  and {more} more")));
    Err(unusable(path, format!("nothing is queued, until these are mended:{}", faults.concat())))
}

fn contents(path: &Path) -> io::Result<String> {
    let file: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut saved = Vec::new();
    if file.take(MAX_BYTES + 1).read_to_end(&mut saved)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than the limit of 64 MiB; split it"));
    }
    text::decode_settings(&saved)
}

fn parse(line: &str) -> Result<Spec, Failure> {
    // Files that were joined with `cat` each bring their own byte order mark.
    let line = line.trim_start_matches('\u{feff}').trim();
    if !line.starts_with('{') {
        return Err(Failure::Usage("it is not a JSON object, such as {\"prompt\": \"…\"}".into()));
    }
    let explain = |key: String, error: serde_json::Error| {
        let message = error.to_string();
        let message = text::suggest_key(
            message.rsplit_once(" at line ").map_or(&message, |(start, _)| start),
        );
        Failure::Usage(match error.is_data() {
            true if key == "." || message.starts_with("unknown key") => message,
            true => format!("{key}: {message}"),
            false => {
                format!("it is not one whole JSON object: {message}, at column {}", error.column())
            }
        })
    };
    let mut json = serde_json::Deserializer::from_str(line);
    let spec = serde_path_to_error::deserialize(&mut json)
        .map_err(|error| explain(error.path().to_string(), error.into_inner()))?;
    json.end().map(|()| spec).map_err(|error| explain(String::new(), error))
}
