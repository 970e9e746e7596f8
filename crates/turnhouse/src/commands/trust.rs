//! `turnhouse trust`. It changes trust.json itself, so it works whether or not a daemon is running.

use clap::Subcommand;
use serde_json::json;
use turnhouse_gate::{Gate, Recorded, audit::this_user, trust::Grant};
use turnhouse_home::Home;
use turnhouse_host::{
    HostError,
    manifest::{self, versions},
    terms,
};
use turnhouse_protocol::api::Environment;

use super::{
    ext,
    grant::{GrantOptions, Grantee, Review},
};
use crate::{
    bundled, connect,
    failure::{Failure, MustBe, invalid_manifest},
    install::versions::Receipt,
    mcp_servers, records,
    ui::terminal,
};

#[derive(Subcommand)]
pub(crate) enum TrustCommand {
    /// List the grants, and what is disabled
    List,
    /// Show what an extension asks for, and allow it to run
    Grant {
        id: String,
        #[command(flatten)]
        options: GrantOptions,
    },
    /// Take a grant back
    Revoke { id: String },
    /// Refuse every call to a plugin, or to one of its providers
    Disable {
        #[arg(value_name = "PLUGIN[:PROVIDER]", value_parser = parse_target)]
        target: String,
        /// Shown with each refusal
        #[arg(long)]
        reason: Option<String>,
    },
    /// Undo `disable`
    Enable {
        #[arg(value_name = "PLUGIN[:PROVIDER]")]
        target: String,
    },
    /// Set trust.json aside, and start with no grants and nothing disabled
    Reset,
}

pub(crate) async fn run(home: &Home, command: TrustCommand, json: bool) -> Result<(), Failure> {
    let records = records::open(home)?;
    let gate = &*records.gate;
    let (result, text) = match command {
        TrustCommand::List => return list(gate, json),
        TrustCommand::Grant { id, options } => {
            let grant = give_grant(home, gate, &id, &options).await?;
            (json!({"granted": id, "grant": grant}), format!("granted {id}"))
        }
        TrustCommand::Revoke { id } => {
            warn_if_unrecorded(gate.revoke(&id, &this_user()).await?);
            ext::tell_daemon(home, &id).await;
            (json!({"revoked": id}), format!("revoked {id}"))
        }
        TrustCommand::Disable { target, reason } => {
            warn_if_unrecorded(gate.disable(&target, reason, &this_user()).await?);
            let plugin = target.split(':').next().unwrap_or_default();
            let is_known = bundled::NAMES.contains(&plugin) || manifest::is_installed(home, plugin);
            if !is_known && !mcp_servers::is_configured(home, plugin) {
                terminal::note(format!(
                    "note: no plugin is named {plugin}; `turnhouse ext list` shows their names"
                ));
            }
            if gate.trust()?.grants.get(&target).is_some_and(terms::is_guard) {
                terminal::note(format!(
                    "note: {target} has guards, which now block every call or request that they match; to be rid of them, revoke it"
                ));
            }
            (json!({"disabled": target}), format!("disabled {target}"))
        }
        TrustCommand::Enable { target } => {
            let text = if gate.enable(&target).await? {
                format!("enabled {target}")
            } else {
                format!("{target} was not disabled")
            };
            let (plugin, provider) = target.split_once(':').unzip();
            if let Err(refusal) = gate.check(plugin.unwrap_or(&target), provider) {
                terminal::note(format!("note: {refusal}"));
            }
            (json!({"enabled": target}), text)
        }
        TrustCommand::Reset => {
            let aside = gate.reset().await?.map(|path| path.display().to_string());
            let kept =
                aside.as_ref().map(|path| format!("; the old file is {path}")).unwrap_or_default();
            (json!({"set_aside": aside}), format!("nothing is granted or disabled now{kept}"))
        }
    };
    Ok(terminal::report(json, &result, text)?)
}

async fn give_grant(
    home: &Home,
    gate: &Gate,
    id: &str,
    options: &GrantOptions,
) -> Result<Grant, Failure> {
    let folder = home.extension(id);
    let server = if manifest::is_installed(home, id) {
        manifest::check_id(home, id, bundled::NAMES).map_err(invalid_manifest(id))?;
        None
    } else if bundled::NAMES.contains(&id) {
        return Err(Failure::Usage(format!("{id} is bundled, and needs no grant")));
    } else {
        Some(
            mcp_servers::configured(home)?
                .remove(id)
                .ok_or(HostError::NoExtension(id.to_owned()))?,
        )
    };
    let grantee = server.as_ref().map_or(Grantee::Folder(&folder), Grantee::Server);
    let proposal = Review { home, gate, id, grantee, options }.propose().await?;
    proposal.ask(options)?;
    let mut grant = proposal.grant;
    if server.is_none() {
        grant.link = versions::current(home, id);
        grant.source = Receipt::of(home, id).map(|receipt| receipt.source);
        grant.previous = gate
            .trust()?
            .grants
            .get(id)
            .filter(|old| old.link == grant.link)
            .and_then(|old| old.previous.clone());
    }
    // Before the grant, or a daemon that is starting would start the server too.
    let daemon = if server.is_some() { Some(connect::client(home).await) } else { None };
    gate.grant(id, grant.clone()).await?;
    // A launcher's first start is a download, which no turn would wait for.
    if let Some(client) = daemon {
        terminal::note(format!("starting {id}"));
        let started = match client {
            Ok(client) => ext::start(&client, id, Environment::current()).await,
            Err(failure) => Err(failure),
        };
        if let Err(failure) = started {
            terminal::note(format!("warning: {failure}"));
        }
    }
    Ok(grant)
}

pub(super) fn warn_if_unrecorded(recorded: Recorded) {
    if let Err(refusal) = recorded {
        terminal::note(format!("warning: the change holds, but is not on record: {refusal}"));
    }
}

fn list(gate: &Gate, json: bool) -> Result<(), Failure> {
    let trust = std::sync::Arc::unwrap_or_clone(gate.trust()?);
    if json {
        return Ok(terminal::json(&trust)?);
    }
    let grants = trust.grants.into_iter().map(|(id, grant)| {
        let digest = terminal::one_line(&grant.digest.to_string(), 19);
        [id, "granted".into(), format!("{digest}; {}", terms::describe(&grant).join("; "))]
    });
    let disabled = trust.disabled.into_iter().filter(|(_, entry)| entry.disabled);
    let disabled = disabled
        .map(|(target, entry)| [target, "disabled".into(), entry.reason.unwrap_or_default()]);
    Ok(terminal::table(["ID", "STATE", "DETAIL"], grants.chain(disabled))?)
}

pub(super) fn parse_target(text: &str) -> Result<String, MustBe> {
    let is_target = text.splitn(2, ':').all(manifest::is_segment);
    is_target.then(|| text.to_owned()).ok_or(MustBe("PLUGIN or PLUGIN:PROVIDER, with no model"))
}
