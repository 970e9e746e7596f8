//! The `manifest.json` of an MCP Bundle, which was first called a Desktop Extension.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    error::PluginError,
    manifests::MCPB,
    server::{Server, climbs_out},
};

const PLATFORM: &str = "linux";

pub(crate) fn is_manifest(manifest: &Value) -> bool {
    manifest["server"].is_object()
}

pub(crate) fn server(manifest: &Value) -> Result<Server, PluginError> {
    let platforms =
        Vec::<String>::deserialize(&manifest["compatibility"]["platforms"]).unwrap_or_default();
    if !platforms.is_empty() && !platforms.iter().any(|it| it == PLATFORM) {
        let named = platforms.join(" and ").replace("darwin", "macOS").replace("win32", "Windows");
        return Err(PluginError::Platform(named));
    }
    let declared = &manifest["server"];
    let entry = declared["entry_point"].as_str();
    if let Some(entry) = entry.filter(|entry| entry.starts_with('/') || climbs_out(entry)) {
        return Err(PluginError::Outside(entry.into()));
    }
    let mut config = declared["mcp_config"].as_object().cloned().unwrap_or_default();
    let overrides = config.remove("platform_overrides").unwrap_or_default();
    let mut config = Value::from(config);
    for (key, value) in overrides[PLATFORM].as_object().into_iter().flatten() {
        match (config[key].as_object_mut(), value) {
            (Some(usual), Value::Object(more)) => usual.extend(more.clone()),
            _ => config[key] = value.clone(),
        }
    }
    // The install builds what `uv run` would fetch at each start, and pins it.
    if let Some(entry) = entry.filter(|_| declared["type"] == "uv") {
        let args = config["args"].as_array().into_iter().flatten();
        let own =
            args.skip_while(|arg| !arg.as_str().is_some_and(|arg| arg.ends_with(entry))).skip(1);
        let script = json!(format!("${{__dirname}}/{entry}"));
        config["args"] = [&script].into_iter().chain(own).cloned().collect();
        config["command"] = "python3".into();
    }
    let server: Server = serde_path_to_error::deserialize(config)
        .map_err(|source| PluginError::Json { path: MCPB.into(), source })?;
    if server.command.is_some() { server.normalised() } else { Err(PluginError::NoServer) }
}
