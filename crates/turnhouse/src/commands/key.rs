//! `turnhouse key`. Keys are in trust.json, so it works whether or not a daemon is running.

use clap::Subcommand;
use serde_json::json;
use turnhouse_gate::{Gate, Glob, NoModelPattern};
use turnhouse_home::Home;

use super::trust::warn_if_unrecorded;
use crate::{
    failure::{Failure, MustBe},
    records,
    ui::terminal,
};

#[derive(Subcommand)]
pub(crate) enum KeyCommand {
    /// Make a key, and print its token, this once
    Create {
        #[arg(value_parser = parse_name)]
        name: String,
        /// It may use only these models; `*` stands for any text
        #[arg(short, long, value_name = "GLOB", num_args = 1.., value_parser = parse_model)]
        model: Option<Vec<Glob>>,
    },
    /// List the keys, and the models that each may use
    List,
    /// Refuse a key from its next request
    Revoke { name: String },
}

pub(crate) async fn run(home: &Home, command: KeyCommand, json: bool) -> Result<(), Failure> {
    let records = records::open(home)?;
    let gate = &*records.gate;
    match command {
        KeyCommand::Create { name, model } => {
            let token = gate.create_key(&name, model).await?.0;
            terminal::note(format!("created {name}; its token is not shown again"));
            Ok(terminal::report(json, &json!({"name": name, "token": token}), &token)?)
        }
        KeyCommand::List => list(gate, json),
        KeyCommand::Revoke { name } => {
            warn_if_unrecorded(gate.revoke_key(&name).await?);
            Ok(terminal::report(json, &json!({"revoked": name}), format!("revoked {name}"))?)
        }
    }
}

fn list(gate: &Gate, json: bool) -> Result<(), Failure> {
    let trust = gate.trust()?;
    if json {
        let keys = trust.keys.iter();
        let keys = keys.map(
            |(name, key)| json!({"name": name, "models": key.models, "created_at": key.created_at}),
        );
        return Ok(terminal::json(&json!({"keys": Vec::from_iter(keys)}))?);
    }
    if trust.keys.is_empty() {
        return Ok(terminal::line("there are no keys; `turnhouse key create NAME` makes one")?);
    }
    let rows = trust.keys.iter().map(|(name, key)| {
        let models = key
            .models
            .as_ref()
            .map(|all| Vec::from_iter(all.iter().map(Glob::to_string)).join(", "));
        [name.clone(), models.unwrap_or("*".into()), key.created_at.clone()]
    });
    Ok(terminal::table(["NAME", "MODELS", "CREATED"], rows)?)
}

fn parse_name(text: &str) -> Result<String, MustBe> {
    let is_plain = text.chars().all(|it| it.is_alphanumeric() || "-_.@".contains(it));
    let is_name = is_plain && (1..=64).contains(&text.len());
    is_name.then(|| text.to_owned()).ok_or(MustBe("1 to 64 letters, digits, or signs from -_.@"))
}

fn parse_model(text: &str) -> Result<Glob, NoModelPattern> {
    Glob::from(text.to_owned()).of_models()
}
