use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const NEXT_ROUND: &str = ";;";
const NEXT_STEP: &str = "&&";
const MAX_DELTA_BYTES: usize = 16 * 1024 * 1024;

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Say(String),
    Tool { name: String, input: Map<String, Value> },
    Results,
    Tools,
    Body,
    Model,
    Find(String),
    Sys(String),
    Fail(String),
    Sleep(u64),
    Flood { count: u64, bytes: usize },
}

#[derive(Debug, thiserror::Error)]
#[error("the script is malformed; write `{0}`")]
pub(crate) struct Malformed(&'static str);

/// The steps of each round.
pub(crate) fn script(line: &str) -> Result<Vec<Vec<Step>>, Malformed> {
    let mut rest = line;
    let (mut rounds, mut steps) = (Vec::new(), Vec::new());
    while !rest.trim().is_empty() {
        steps.push(step(&mut rest)?);
        rest = rest.trim_start();
        if let Some(after) = rest.strip_prefix(NEXT_STEP) {
            rest = after;
        } else if let Some(after) = rest.strip_prefix(NEXT_ROUND) {
            rest = after;
            // A round with no call would end the turn, so a pause belongs to the round after it.
            if !steps.iter().all(|step| matches!(step, Step::Sleep(_))) {
                rounds.push(std::mem::take(&mut steps));
            }
        } else if !rest.is_empty() {
            return Err(Malformed("STEP && STEP ;; STEP"));
        }
    }
    rounds.extend((!steps.is_empty()).then_some(steps));
    Ok(rounds)
}

fn step(rest: &mut &str) -> Result<Step, Malformed> {
    let whole = *rest;
    Ok(match word(rest) {
        "say" => Step::Say(text(rest)),
        "tool" => {
            let malformed = || Malformed("tool NAME {JSON object}");
            let name = Some(word(rest)).filter(|name| !name.is_empty()).ok_or_else(malformed)?;
            let input = if text(&mut &**rest).is_empty() {
                Map::new()
            } else {
                json(rest).ok_or_else(malformed)?
            };
            Step::Tool { name: name.to_owned(), input }
        }
        "results" => Step::Results,
        "tools" => Step::Tools,
        "body" => Step::Body,
        "model" => Step::Model,
        "find" => Step::Find(text(rest)),
        "sys" => Step::Sys(text(rest)),
        "tag" => Step::Say(format!("<{0}>{1}</{0}>", word(rest), text(rest))),
        "emit" => Step::Say(json::<Value>(rest).ok_or(Malformed("emit JSON"))?.to_string()),
        "err" => Step::Fail(text(rest)),
        "sleep" => Step::Sleep(number(rest).ok_or(Malformed("sleep MS"))?),
        "flood" => match (number(rest), number(rest)) {
            (Some(count), Some(bytes @ 0..=MAX_DELTA_BYTES)) => Step::Flood { count, bytes },
            _ => return Err(Malformed("flood COUNT BYTES")),
        },
        _ => {
            *rest = whole;
            Step::Say(text(rest))
        }
    })
}

fn step_end(rest: &str) -> usize {
    let is_separator = |pair: &[u8]| pair == NEXT_ROUND.as_bytes() || pair == NEXT_STEP.as_bytes();
    rest.as_bytes().windows(2).position(is_separator).unwrap_or(rest.len())
}

fn take<'a>(rest: &mut &'a str, end: usize) -> &'a str {
    let (taken, after) = rest.split_at(end);
    *rest = after;
    taken
}

fn text(rest: &mut &str) -> String {
    take(rest, step_end(rest)).trim().to_owned()
}

fn word<'a>(rest: &mut &'a str) -> &'a str {
    *rest = rest.trim_start();
    let end = rest.find(char::is_whitespace).unwrap_or(rest.len());
    take(rest, step_end(&rest[..end]))
}

fn number<T: FromStr>(rest: &mut &str) -> Option<T> {
    word(rest).parse().ok()
}

/// Reads one JSON value, so that a separator inside it is not taken for one.
fn json<T: DeserializeOwned>(rest: &mut &str) -> Option<T> {
    let mut values = serde_json::Deserializer::from_str(rest).into_iter();
    let value = values.next()?.ok()?;
    take(rest, values.byte_offset());
    Some(value)
}
