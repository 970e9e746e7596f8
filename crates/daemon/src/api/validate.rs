//! Checks on params, each with a message that names the field.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use jsonrpsee::types::Params;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, value::RawValue};
use turnhouse_engine::{json_bytes, schema};
use turnhouse_gate::{
    Glob,
    trust::{NetworkEntry, NetworkError},
};
use turnhouse_home::{Home, paths::check_apart, text};
use turnhouse_host::manifest::is_segment;
use turnhouse_protocol::{
    Controls, ModelId, Original, Sampling,
    api::{
        ClientTool, Environment, ModelStream, SessionCreate, SessionList, SessionUpdate, TurnStart,
    },
};
use turnhouse_sessions::environment_size;
use turnhouse_tools::is_built_in;

use super::error::ApiError;
use crate::{config::Config, session_config::NO_ADDED_FOLDERS};

const MAX_MESSAGE_BYTES: usize = 300;
const MAX_ENV_BYTES: usize = 1024 * 1024;
const MAX_SCHEMA_BYTES: usize = 256 * 1024;
const SCHEMA_TOO_LARGE: &str = "output_schema is larger than the limit of 256 KiB";
const MAX_FALLBACKS: usize = 16;
const MAX_WIDENINGS: usize = 256;
const MAX_TITLE_BYTES: usize = 1024;
const MAX_DISABLE_REASON_BYTES: usize = 1024;
const MAX_METADATA_BYTES: usize = 16 * 1024;
const MAX_CLIENT_TOOLS: usize = 256;
const MAX_CLIENT_TOOL_BYTES: usize = 1024 * 1024;
const MAX_KEY_BYTES: usize = 256;

pub(super) fn parse<T: DeserializeOwned>(params: &Params<'_>) -> Result<T, ApiError> {
    let json = params.as_str().filter(|json| !["null", "[]"].contains(json)).unwrap_or("{}");
    require(json.starts_with('{'), "they must be an object, with each param by name")?;
    if turnhouse_rpc::has_too_many_values(json.as_bytes()) {
        return Err(too_dense(json));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(
        |error| {
            let message = text::suggest_key(&error.inner().to_string());
            let message = match error.path().iter().len() {
                0 => message,
                _ => format!("{}: {message}", error.path()),
            };
            ApiError::Params(text::cut(&message, MAX_MESSAGE_BYTES).to_owned())
        },
    )
}

/// Says which limit the params are past, without building their values.
fn too_dense(json: &str) -> ApiError {
    #[derive(Deserialize)]
    struct Params<'a> {
        #[serde(borrow)]
        output_schema: &'a RawValue,
    }
    match serde_json::from_str(json) {
        Ok(Params { output_schema }) if output_schema.get().len() > MAX_SCHEMA_BYTES => {
            invalid(SCHEMA_TOO_LARGE)
        }
        _ => ApiError::TooDense,
    }
}

/// Gives the session's folder, which is never the daemon's own.
pub(super) fn session(
    params: &SessionCreate,
    config: &Config,
    client_pid: Option<u32>,
) -> Result<PathBuf, ApiError> {
    sampling(params.sampling)?;
    model_choices(params.effort.as_deref(), params.fallback_models.as_deref())?;
    models(params.model.iter().chain(params.fallback_models.iter().flatten()), config)?;
    environment(params.env.as_ref())?;
    labels(params.title.as_deref(), params.metadata.as_ref())?;
    client_tools(&params.client_tools)?;
    require(
        params.limits.and_then(|limits| limits.max_turn_cost).is_none_or(|cost| cost >= 0.0),
        "max_turn_cost must be 0 or more",
    )?;
    if let Some(name) = &params.workspace {
        require(params.add_dirs.is_empty(), NO_ADDED_FOLDERS)?;
        let hint = text::nearest(name, config.workspace_names())
            .map(|nearest| format!("; the nearest is {nearest}"));
        let missing = || {
            invalid(&format!(
                "config.toml has no such [workspaces.NAME]{}",
                hint.unwrap_or_default()
            ))
        };
        return Ok(config.workspace(name).ok_or_else(missing)?.root.path.clone());
    }
    let cwd = params.cwd.clone().or_else(|| turnhouse_process::working_folder_of(client_pid?));
    let cwd =
        cwd.ok_or_else(|| invalid("cwd is needed, since the client's own folder cannot be told"))?;
    folder(cwd.clone()).map(|_| cwd)
}

pub(super) fn update(params: &SessionUpdate) -> Result<(), ApiError> {
    labels(params.title.as_deref(), params.metadata.as_ref())
}

fn labels(title: Option<&str>, metadata: Option<&Map<String, Value>>) -> Result<(), ApiError> {
    let is_title = |title: &str| !title.trim().is_empty() && title.len() <= MAX_TITLE_BYTES;
    require(title.is_none_or(is_title), "title must have 1 to 1,024 bytes")?;
    require(
        metadata.map_or(0, json_bytes) <= MAX_METADATA_BYTES,
        "metadata is larger than the limit of 16 KiB",
    )
}

fn client_tools(tools: &[ClientTool]) -> Result<(), ApiError> {
    require(tools.len() <= MAX_CLIENT_TOOLS, "client_tools may hold at most 256")?;
    require(
        json_bytes(&tools) <= MAX_CLIENT_TOOL_BYTES,
        "client_tools is larger than the limit of 1 MiB",
    )?;
    for (at, ClientTool { name, input_schema, .. }) in tools.iter().enumerate() {
        let check =
            |holds, otherwise: &str| require(holds, &format!("client_tools[{at}]: {otherwise}"));
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        check(
            is_plain && (1..=64).contains(&name.len()),
            "a name is 1 to 64 letters, digits, _ and -",
        )?;
        check(
            !is_built_in(name),
            &format!("a built-in tool is named {name}; choose another name"),
        )?;
        check(tools[..at].iter().all(|other| other.name != *name), "an earlier tool has its name")?;
        let takes_an_object = input_schema.get("type").is_none_or(|kind| kind == "object");
        check(takes_an_object, "input_schema must be that of an object")?;
        check(schema::compile(input_schema).is_ok(), "input_schema is not a valid JSON Schema")?;
    }
    Ok(())
}

pub(super) fn listing(params: &SessionList) -> Result<(), ApiError> {
    require(
        params.cwd.as_ref().is_none_or(|cwd| cwd.is_absolute()),
        "cwd must be an absolute path",
    )?;
    limit(params.limit, turnhouse_sessions::PAGE_SESSIONS)?;
    let query = params.query.as_ref().map_or(0, String::len);
    require(query <= MAX_TITLE_BYTES, "query is longer than the limit of 1,024 bytes")
}

pub(super) fn disable_reason(reason: Option<&str>) -> Result<(), ApiError> {
    let bytes = reason.map_or(0, str::len);
    require(bytes <= MAX_DISABLE_REASON_BYTES, "reason is longer than the limit of 1,024 bytes")
}

/// The size of a page, which is `most` unless a smaller one is asked for.
pub(super) fn limit(asked: Option<usize>, most: usize) -> Result<usize, ApiError> {
    let limit = Some(asked.unwrap_or(most)).filter(|limit| (1..=most).contains(limit));
    limit.ok_or_else(|| ApiError::Params(format!("limit must be from 1 to {most}")))
}

/// Gives it in its canonical form.
pub(super) fn folder(cwd: PathBuf) -> Result<PathBuf, ApiError> {
    require(cwd.is_absolute(), "cwd must be an absolute path")?;
    require(cwd.to_str().is_some(), "cwd must be a path in UTF-8")?;
    let real = cwd.canonicalize().ok().filter(|real| real.is_dir());
    let real = real.ok_or_else(|| invalid("cwd must be a folder that exists"))?;
    require(real.to_str().is_some(), "cwd leads to a path that is not UTF-8; rename that folder")?;
    Ok(real)
}

/// Gives each in its one spelling.
pub(super) fn hosts(written: &[String]) -> Result<BTreeSet<String>, ApiError> {
    require(written.len() <= MAX_WIDENINGS, "allow_hosts may hold at most 256")?;
    let spelled = |host: &String| match host.parse() {
        Ok(entry @ NetworkEntry::Host(_)) => Ok(entry.to_string()),
        _ => Err(invalid(&format!("allow_hosts: {}", NetworkError::Host))),
    };
    written.iter().map(spelled).collect()
}

/// Gives each in its canonical form.
pub(super) fn added_folders(
    written: &[PathBuf],
    home: &Home,
) -> Result<BTreeSet<PathBuf>, ApiError> {
    require(written.len() <= MAX_WIDENINGS, "add_dirs may hold at most 256")?;
    let checked = |path: &PathBuf| {
        let real = folder(path.clone()).map_err(|_| {
            invalid("each of add_dirs must be the absolute path, in UTF-8, of a folder that exists")
        })?;
        check_apart(&real, &home.private_paths())
            .map_err(|overlap| invalid(&format!("add_dirs: {overlap}")))?;
        Ok(real)
    };
    written.iter().map(checked).collect()
}

pub(super) fn turn(params: &TurnStart, config: &Config) -> Result<(), ApiError> {
    models(params.model.iter().chain(params.fallback_models.iter().flatten()), config)?;
    sampling(params.sampling)?;
    model_choices(params.effort.as_deref(), params.fallback_models.as_deref())?;
    environment(params.env.as_ref())?;
    require(json_bytes(&params.output_schema) <= MAX_SCHEMA_BYTES, SCHEMA_TOO_LARGE)?;
    require(
        params.key.as_ref().is_none_or(|key| key.len() <= MAX_KEY_BYTES),
        "key must be at most 256 bytes",
    )
}

pub(super) fn model_patterns(patterns: Vec<String>) -> Result<Arc<[Glob]>, ApiError> {
    let globs = patterns.into_iter().map(|pattern| Glob::from(pattern).of_models());
    globs.collect::<Result<_, _>>().map_err(|error| invalid(&format!("only_models: {error}")))
}

pub(super) fn stream(params: &ModelStream) -> Result<(), ApiError> {
    require(!params.messages.is_empty(), "messages is empty")?;
    sampling(params.sampling)?;
    model_choices(params.effort.as_deref(), None)?;
    if let Some(Controls { stop, .. }) = params.controls.as_deref() {
        let is_sound = stop.len() <= 64 && stop.iter().all(|it| (1..=1024).contains(&it.len()));
        require(is_sound, "stop may hold at most 64 sequences, each of 1 to 1024 bytes")?;
    }
    if let Some(field) =
        params.original.as_ref().and_then(|it| Original::forbidden_field(&it.fields))
    {
        return Err(invalid(&format!(
            "the original's `{field}` asks for more than one call; leave it out"
        )));
    }
    environment(params.env.as_ref())
}

/// Refuses an alias that the config does not have.
pub(super) fn models<'a>(
    named: impl IntoIterator<Item = &'a ModelId>,
    config: &Config,
) -> Result<(), ApiError> {
    named.into_iter().try_for_each(|id| model(id, config).map(drop))
}

/// Gives the model that it names.
pub(super) fn model(id: &ModelId, config: &Config) -> Result<ModelId, ApiError> {
    config.aliases.model(id).map_err(|error| invalid(&format!("{id}: {error}")))
}

fn model_choices(effort: Option<&str>, fallbacks: Option<&[ModelId]>) -> Result<(), ApiError> {
    require(effort.is_none_or(is_segment), "effort must be one word, such as low or high")?;
    require(
        fallbacks.is_none_or(|all| all.len() <= MAX_FALLBACKS),
        "fallback_models may hold at most 16",
    )
}

fn sampling(sampling: Option<Sampling>) -> Result<(), ApiError> {
    let Sampling { temperature, max_tokens, .. } = sampling.unwrap_or_default();
    require(
        temperature.is_none_or(|temperature| temperature >= 0.0),
        "temperature must be 0 or more",
    )?;
    require(max_tokens != Some(0), "max_tokens must be 1 or more")
}

pub(super) fn environment(env: Option<&Environment>) -> Result<(), ApiError> {
    let bytes = env.map_or(0, environment_size);
    require(bytes <= MAX_ENV_BYTES, "env is larger than the limit of 1 MiB")
}

fn require(holds: bool, otherwise: &str) -> Result<(), ApiError> {
    if holds { Ok(()) } else { Err(invalid(otherwise)) }
}

fn invalid(message: &str) -> ApiError {
    ApiError::Params(message.to_owned())
}

pub(super) fn program(path: PathBuf) -> Result<PathBuf, ApiError> {
    let found = path.to_str().and_then(|path| turnhouse_process::find_program(path, "/".as_ref()));
    found
        .filter(|_| path.is_absolute())
        .ok_or_else(|| ApiError::Params("program must be the whole path of an executable".into()))
}
