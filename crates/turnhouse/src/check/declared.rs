//! Checks on what an extension says of itself: its manifest, and what it registers.

use std::path::Path;

use serde_json::{Map, Value};
use turnhouse_engine::schema::{self, InvalidSchema};
use turnhouse_gate::trust::{Access, Hook};
use turnhouse_home::{Home, text};
use turnhouse_host::manifest::{self, Manifest, Runs, permission};
use turnhouse_plugin::dialect::Dialect;
use turnhouse_protocol::extension::{Capabilities, HookKind, ToolSpec};
use turnhouse_tools::misspelt;

use super::report::{Check, Report};
use crate::{bundled, mcp_servers};

/// The keys of `extension.json` that the host reads.
const KEYS: [&str; 15] = [
    "$schema",
    "name",
    "version",
    "description",
    "setup",
    "key_relay",
    "protocol_version",
    "runtime",
    "command",
    "args",
    "permissions",
    "hooks",
    "config",
    "sandbox",
    "commands",
];

/// Reads and checks the manifest. `None` if it cannot be used, which is reported.
pub(super) fn manifest(
    home: &Home,
    folder: &Path,
    id: &str,
    report: &mut Report,
) -> Option<Manifest> {
    report.ran(Check::Manifest);
    // The host passes over a key that it does not know, so a misspelt one goes unnoticed.
    let written = text::read_settings(&folder.join("extension.json")).unwrap_or_default();
    let written: Map<String, Value> = serde_json::from_str(&written).unwrap_or_default();
    for key in written.keys().filter(|key| !KEYS.contains(&key.as_str())) {
        let nearest = text::nearest(key, KEYS).unwrap_or_default();
        let fix = format!("remove it, unless you meant another; the nearest is `{nearest}`");
        report.warn(Check::Manifest, format!("the key `{key}` is ignored"), fix);
    }
    // In a home where nothing is installed, since the user's own extensions are no matter here.
    let empty = Home::at(Path::new("/dev/null"));
    let read = Manifest::read(folder, id)
        .and_then(|manifest| manifest::check_id(&empty, id, bundled::NAMES).map(|()| manifest))
        .and_then(|manifest| manifest.setup().map(|_| manifest));
    let fix = "mend that; `turnhouse ext new` makes a folder to compare it with";
    let manifest = read.map_err(|error| report.fail(Check::Manifest, error, fix)).ok()?;
    for filter in idle_filters(home, id, &manifest) {
        report.warn(
            Check::Manifest,
            format!("nothing reaches {filter}"),
            "give it a name that `turnhouse tools` lists",
        );
    }
    for what in &manifest.contents.unsupported {
        report.warn(
            Check::Manifest,
            format!("this is left out: {what}"),
            "none, if it is meant for another host",
        );
    }
    // The rest of the check is of a program that speaks the protocol.
    (manifest.runs == Runs::Program).then_some(manifest)
}

/// Finds permissions that nothing uses, and hooks that the manifest does not list. The handshake
/// has already refused whatever is registered without its permission.
pub(super) fn permissions(access: &Access, registered: &Capabilities, report: &mut Report) {
    report.ran(Check::Permissions);
    let has_hook = |kind| access.hooks.iter().any(|hook| hook.kind == kind);
    for kind in registered.handled_hooks.iter().filter(|kind| !has_hook(**kind)) {
        let problem = format!("its {kind} hook never runs, since the manifest does not list it");
        let needed = permission::for_hook(*kind);
        let fix = format!(r#"add {{"hook": "{kind}"}} to `hooks`, and {needed} to `permissions`"#);
        report.fail(Check::Permissions, problem, fix);
    }
    for name in &access.permissions {
        let (is_used, lacks) = match name.as_str() {
            permission::REGISTER_PROVIDERS => (!registered.providers.is_empty(), "provider"),
            permission::REGISTER_TOOLS | permission::INVOKE_TOOLS => {
                (!registered.tools.is_empty(), "tool")
            }
            permission::TRANSFORM_OUTPUT => {
                (has_hook(HookKind::AfterToolCall), "after_tool_call hook")
            }
            permission::BLOCK_PROMPTS => (has_hook(HookKind::BeforeMessage), "before_message hook"),
            name if permission::FOR_HOOKS.contains(&name) => {
                let needs_it = |hook: &Hook| permission::for_hook(hook.kind) == name;
                (access.hooks.iter().any(needs_it), "hook that needs it")
            }
            _ => continue,
        };
        if !is_used {
            let problem = format!("it asks for {name}, and has no {lacks}");
            report.warn(Check::Permissions, problem, "drop the permission, or add what is missing");
        }
    }
}

pub(super) fn schemas(tools: &[ToolSpec], report: &mut Report) {
    for ToolSpec { name, input_schema, resource, .. } in tools {
        report.ran(Check::Schemas);
        if let Err(InvalidSchema(why)) = schema::compile(input_schema) {
            let problem = format!("the input_schema of {name} is not a JSON Schema: {why}");
            report.fail(Check::Schemas, problem, "mend it; until then, no input is checked");
        } else if input_schema.get("type").is_some_and(|kind| kind != "object") {
            let problem = format!("the input_schema of {name} is not that of an object");
            report.fail(Check::Schemas, problem, r#"use "type": "object", with "properties""#);
        }
        let required = input_schema.get("required").and_then(Value::as_array);
        for key in required.into_iter().flatten().filter_map(Value::as_str) {
            if input_schema.get("properties").is_some_and(|known| known.get(key).is_none()) {
                let problem = format!("{name} requires `{key}`, which is not in its properties");
                report.warn(Check::Schemas, problem, "describe it there, for the model's sake");
            }
        }
        if resource.as_ref().is_some_and(|at| !at.is_empty() && !at.starts_with('/')) {
            let problem = format!("the resource of {name} is not a JSON pointer");
            report.fail(Check::Schemas, problem, "start it with a slash, as in /path");
        }
    }
}

/// The filters that no tool here passes. A guard with one would seem to work, and do nothing.
pub(crate) fn idle_filters(home: &Home, id: &str, manifest: &Manifest) -> Vec<String> {
    let mut owners = manifest::installed(home);
    owners.extend(
        mcp_servers::configured(home)
            .unwrap_or_default()
            .into_keys()
            .chain([id.to_owned(), "tool".into()]),
    );
    let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let is_a_tool = |name: &str| match name.contains(['_', ':']) {
        true => owners.iter().any(|owner| plain(name).starts_with(&format!("{}_", plain(owner)))),
        false => misspelt(name).is_none() || Dialect::Synaps.our_name(name).is_some(),
    };
    let filters =
        manifest.access.hooks.iter().filter_map(|hook| Some((hook.kind, hook.tool.as_ref()?)));
    let idle = filters.filter(|(_, tool)| !is_a_tool(tool));
    idle.map(|(kind, tool)| format!("its {kind} hook for `{tool}`, which matches no tool here"))
        .collect()
}
