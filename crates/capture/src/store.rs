//! Copies of requests, in `capture/`: a SQLite file for each session, and one for each day's calls outside any.
//!
//! A request is a list of pieces that is linked from its end, so requests that begin alike share their links too.

use std::{
    fs, io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use jiff::{Timestamp, tz::Offset};
use rusqlite::{Connection, OpenFlags, OptionalExtension, TransactionBehavior, params};
use serde::Serialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use turnhouse_home::{Home, files};
use turnhouse_protocol::extension::ProviderRequest;

use crate::{
    digest::{self, Digested},
    piece::{Hash, original_head, settings},
};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS pieces (hash BLOB PRIMARY KEY, json TEXT);
    CREATE TABLE IF NOT EXISTS links (id BLOB PRIMARY KEY, earlier BLOB, piece BLOB) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS requests (call_id TEXT PRIMARY KEY, settings, system, tools, last_link) WITHOUT ROWID;";
/// The pieces before a request's messages.
const FIXED: usize = 3;
const NO_LINK: Hash = [0; 32];
const OF_A_DAY: &str = "day-";
const PATIENCE: Duration = Duration::from_secs(60);

/// A request as it is read back.
pub struct Captured {
    pub request: Map<String, Value>,
    /// Worked out again from the stored text.
    pub digest: String,
}

/// It blocks until the copy is on disk.
pub fn save(
    home: &Home,
    (session_id, call_id): (Option<&str>, &str),
    (request, tools): (&ProviderRequest, &impl Serialize),
    Digested { hashes, .. }: &Digested,
) -> io::Result<()> {
    let today = || format!("{OF_A_DAY}{}", Offset::UTC.to_datetime(Timestamp::now()).date());
    let path = file(home, &session_id.map_or_else(today, Into::into));
    files::create_folder(&home.capture())?;
    let (own, of_original) = hashes.split_at(FIXED + request.messages.len());
    let write = || {
        let mut connection = Connection::open(&path)?;
        connection.busy_timeout(PATIENCE)?;
        let copy = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        copy.execute_batch(TABLES)?;
        add(&copy, call_id, own, &|at| match at {
            0 => serde_json::to_string(&settings(request)),
            1 => serde_json::to_string(&request.system_prompt),
            2 => serde_json::to_string(tools),
            _ => serde_json::to_string(&request.messages[at - FIXED]),
        })?;
        if let Some(original) = &request.original {
            let head = original_head(original);
            add(&copy, &original_id(call_id), of_original, &|at| {
                serde_json::to_string(head.get(at).unwrap_or_else(|| &original.history[at - FIXED]))
            })?;
        }
        copy.commit()
    };
    write().map_err(io::Error::other)
}

/// Adds one list of pieces. `text` gives the JSON of the piece at an index, if that is new.
fn add(
    copy: &Connection,
    id: &str,
    hashes: &[Hash],
    text: &dyn Fn(usize) -> serde_json::Result<String>,
) -> rusqlite::Result<()> {
    let has = |sql, key: &Hash| copy.prepare_cached(sql)?.exists([key]);
    let add_piece = |at: usize| {
        if !has("SELECT 1 FROM pieces WHERE hash = ?", &hashes[at])? {
            let json = text(at).map_err(|it| rusqlite::Error::ToSqlConversionFailure(it.into()))?;
            copy.execute("INSERT INTO pieces VALUES (?, ?)", params![hashes[at], json])?;
        }
        Ok::<_, rusqlite::Error>(())
    };
    (0..FIXED).try_for_each(add_piece)?;
    let links = links(&hashes[FIXED..]);
    for (at, pair) in links.windows(2).enumerate().rev() {
        if has("SELECT 1 FROM links WHERE id = ?", &pair[1])? {
            break;
        }
        add_piece(FIXED + at)?;
        copy.execute("INSERT INTO links VALUES (?, ?, ?)", [pair[1], pair[0], hashes[FIXED + at]])?;
    }
    let row = params![id, hashes[0], hashes[1], hashes[2], links.last()];
    copy.execute("REPLACE INTO requests VALUES (?, ?, ?, ?, ?)", row).map(drop)
}

/// An original is a list of its own, so that it too shares its beginning with the one before.
fn original_id(call_id: &str) -> String {
    format!("{call_id}/original")
}

/// None if the request was not captured, or its copy has been deleted.
pub fn load(home: &Home, session_id: Option<&str>, call_id: &str) -> io::Result<Option<Captured>> {
    let paths = session_id.map_or_else(|| days(home).collect(), |id| vec![file(home, id)]);
    for path in paths.iter().filter(|path| path.exists()) {
        let copy = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE);
        let copy = copy.map_err(io::Error::other)?;
        let texts = |id| texts_of(&copy, id).map_err(io::Error::other);
        let Some(own) = texts(call_id)? else { continue };
        let original = texts(&original_id(call_id))?;
        let all = own.iter().chain(original.iter().flatten());
        let hashes = Vec::from_iter(all.map(|text| Hash::from(Sha256::digest(text))));
        let digest = digest::finish(digest::read_key(home)?, &hashes);
        let mut request = joined(&own)?;
        if let Some(texts) = original {
            request.insert("original".into(), joined_original(&texts)?);
        }
        return Ok(Some(Captured { request, digest }));
    }
    Ok(None)
}

/// Deletes the copies of a session's requests.
pub fn forget(home: &Home, session_id: &str) {
    remove(file(home, session_id));
}

/// Deletes the copies of calls outside any session, for the days that ended before `cutoff`.
pub fn prune(home: &Home, cutoff: SystemTime) {
    let is_old =
        |path: &PathBuf| path.metadata().and_then(|it| it.modified()).is_ok_and(|at| at < cutoff);
    days(home).filter(is_old).for_each(remove);
}

/// [`NO_LINK`], and then one for each message, which stands for it and all before it.
fn links(messages: &[Hash]) -> Vec<Hash> {
    let next = |link: &mut Hash, hash| {
        *link = Sha256::new_with_prefix(*link).chain_update(hash).finalize().into();
        Some(*link)
    };
    [NO_LINK].into_iter().chain(messages.iter().scan(NO_LINK, next)).collect()
}

fn texts_of(copy: &Connection, call_id: &str) -> rusqlite::Result<Option<Vec<String>>> {
    copy.busy_timeout(PATIENCE)?;
    copy.execute_batch(TABLES)?;
    let sql = "SELECT settings, system, tools, last_link FROM requests WHERE call_id = ?";
    let found = copy.query_one(sql, [call_id], |row| <(Hash, Hash, Hash, Hash)>::try_from(row));
    let Some((settings, system, tools, mut link)) = found.optional()? else { return Ok(None) };
    let mut pieces = Vec::new();
    // A damaged file may have a circle of links.
    for _ in 0..copy.query_one("SELECT count(*) FROM links", [], |row| row.get::<_, u64>(0))? {
        let mut select = copy.prepare_cached("SELECT earlier, piece FROM links WHERE id = ?")?;
        let row = select.query_one([link], |row| <(Hash, Hash)>::try_from(row)).optional()?;
        let Some((earlier, piece)) = row else { break };
        pieces.push(piece);
        link = earlier;
    }
    pieces.extend([tools, system, settings]);
    let mut select = copy.prepare("SELECT json FROM pieces WHERE hash = ?")?;
    pieces.iter().rev().map(|hash| select.query_one([hash], |row| row.get(0)).map(Some)).collect()
}

fn joined(texts: &[String]) -> serde_json::Result<Map<String, Value>> {
    let parse = |text: &String| serde_json::from_str::<Value>(text);
    let mut request: Map<_, _> = serde_json::from_str(&texts[0])?;
    request.retain(|_, value| !value.is_null());
    request.insert("system_prompt".into(), parse(&texts[1])?);
    request.insert("tools".into(), parse(&texts[2])?);
    request.insert("messages".into(), texts[FIXED..].iter().map(parse).collect::<Result<_, _>>()?);
    Ok(request)
}

fn joined_original(texts: &[String]) -> serde_json::Result<Value> {
    let mut original: Map<_, _> = serde_json::from_str(&texts[0])?;
    if let Some(Value::Object(fields)) = original.get_mut("fields") {
        for text in &texts[1..FIXED] {
            fields.extend(serde_json::from_str::<Map<_, _>>(text)?);
        }
    }
    let history = texts[FIXED..].iter().map(|text| serde_json::from_str::<Value>(text));
    original.insert("history".into(), history.collect::<Result<_, _>>()?);
    Ok(original.into())
}

fn file(home: &Home, owner: &str) -> PathBuf {
    home.capture().join(format!("{owner}.db"))
}

fn days(home: &Home) -> impl Iterator<Item = PathBuf> {
    let is_a_day = |name: &str| name.starts_with(OF_A_DAY) && name.ends_with(".db");
    let entries = fs::read_dir(home.capture()).into_iter().flatten().flatten();
    entries.filter(move |it| it.file_name().to_str().is_some_and(is_a_day)).map(|it| it.path())
}

/// With the journal that a crash may have left.
fn remove(path: PathBuf) {
    let _ = fs::remove_file(path.with_extension("db-journal"));
    let _ = fs::remove_file(path);
}
