//! An editor's own MCP server, as an entry in config.toml that only the editor's turns use.

use std::path::Path;

use serde_json::Value;
use turnhouse_acp::{Consent, EditorServer};
use turnhouse_daemon::{edit_config, subtable};
use turnhouse_gate::{
    audit::this_user,
    trust::{Grant, Pin},
};
use turnhouse_home::Home;
use turnhouse_host::{
    manifest,
    mcp::{McpServer, names_a_secret},
};
use turnhouse_protocol::api::{DaemonReload, ExtensionGet};

use super::{
    entry::{self, Translation},
    foreign::Found,
    import::is_same,
};
use crate::{
    bundled,
    commands::grant::{GrantOptions, Grantee, Review},
    connect,
    failure::Failure,
    mcp_servers::{configured, usable_name},
    records,
};

/// `entry` is as another client's config would have it. This changes nothing: the consent that it gives does.
pub(crate) async fn review(
    home: &Home,
    name: &str,
    entry: Value,
    cwd: &Path,
) -> Result<EditorServer, Failure> {
    let found =
        Found { name: name.to_owned(), entry, project: cwd.to_owned(), is_switched_off: false };
    let Translation { mut server, warnings } =
        entry::translate(home, &found).map_err(|why| Failure::Usage(why.to_string()))?;
    let existing = configured(home)?;
    let is_free = |id: &String| {
        manifest::check_id(home, id, bundled::NAMES).is_ok()
            && !manifest::is_installed(home, id)
            && existing.get(id).is_none_or(|it| it.opt_in)
    };
    let id = [usable_name(name), usable_name(&format!("editor-{name}"))].into_iter().find(is_free);
    let id = id.ok_or_else(|| Failure::Usage("something else has that name here".into()))?;
    server.opt_in = true;
    let variables = take_secrets(&id, &mut server);
    // The user may have changed its sandbox since.
    let server =
        existing.get(&id).filter(|earlier| is_same(earlier, &server)).cloned().unwrap_or(server);

    let records = records::open(home)?;
    let gate = &*records.gate;
    if existing.get(&id) == Some(&server)
        && gate.trust()?.grants.get(&id).is_some_and(|it| it.digest == Pin::Digest(server.digest()))
    {
        return Ok(EditorServer { name: id, variables, consent: None });
    }
    let options = &GrantOptions::default();
    let mut proposal = Review { home, gate, id: &id, grantee: Grantee::Server(&server), options }
        .propose()
        .await?;
    proposal.terms.extend(warnings.into_iter().map(|warning| ("note", warning)));
    let terms = proposal.text();
    let given = give(home.clone(), id.clone(), server, proposal.grant, variables.clone());
    let consent = Consent { terms, give: Box::pin(async { Ok(given.await?) }) };
    Ok(EditorServer { name: id, variables, consent: Some(consent) })
}

/// Puts a variable in the place of each secret, so that none is written down. No command is given one of these names.
fn take_secrets(id: &str, server: &mut McpServer) -> Vec<(String, String)> {
    let secrets = server
        .env
        .iter_mut()
        .chain(&mut server.headers)
        .filter(|(name, value)| names_a_secret(name) && !value.is_empty());
    let take = |(name, value): (&String, &mut String)| {
        let variable = format!("TURNHOUSE_EDITOR_{id}_{name}")
            .to_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let secret = std::mem::replace(value, format!("${{{variable}}}"));
        (variable, secret)
    };
    secrets.map(take).collect()
}

async fn give(
    home: Home,
    id: String,
    server: McpServer,
    grant: Grant,
    variables: Vec<(String, String)>,
) -> Result<(), Failure> {
    edit_config(&home, &this_user(), |document| {
        let entry: toml_edit::DocumentMut = toml::to_string(&server).ok()?.parse().ok()?;
        let mut table = toml_edit::Table::new();
        for (key, item) in entry.iter() {
            table.insert(key, item.clone().into_value().ok()?.into());
        }
        subtable(document.as_table_mut(), "mcp")?.insert(&id, table.into());
        Some(())
    })?;
    let client = connect::client(&home).await?;
    records::open(&home)?.gate.grant(&id, grant).await?;
    // Started for this client alone, so that no other is lent the editor's secrets.
    let mut reload = DaemonReload::default();
    reload.own_env = Some(variables.into_iter().collect());
    client.call(&reload).await?;
    let mut started = ExtensionGet::new(id);
    started.start = true;
    let details = client.call(&started).await?;
    details.info.error.map_or(Ok(()), |why| Err(Failure::Usage(why)))
}
