use std::{io, path::Path};

use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::{
    Halt,
    tool::{Call, Delegation, NestedStart, Outcome},
};
use turnhouse_gate::{ToolPermit, trust::is_undigested};
use turnhouse_home::text;
use turnhouse_plugin::manifests::SKILL;
use turnhouse_protocol::extension::{ToolOutput, ToolSpec};
use turnhouse_workspace::Workspace;

use crate::{
    definition::{BuiltIn, Listing, ToolServices},
    skills::{self, OnOffer, Owner},
};

/// Past this, the rest of the skills are only named.
const MAX_LISTING_BYTES: usize = 24 * 1024;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Skill {
    name: String,
    /// One of its other files, from its folder
    path: Option<String>,
}

impl BuiltIn for Skill {
    const NAME: &'static str = "skill";
    const DESCRIPTION: &'static str =
        "Get a skill's instructions, and follow them, before you start on a task that it is for:";
    const IS_READ_ONLY: bool = true;
    const DELEGATION: Delegation = Delegation::Sometimes;
    /// The only call that it makes is a `read`.
    const INSPECTS: bool = true;
    const IS_REMEMBERED: bool = false;

    fn offer(mut spec: ToolSpec, listing: &Listing<'_>) -> Option<ToolSpec> {
        for skill in listing.skills {
            spec.description += &match spec.description.len() {
                ..MAX_LISTING_BYTES => {
                    format!("\n{}: {}", skill.name, skill.description.replace('\n', " "))
                }
                _ => format!("\n{}", skill.name),
            };
        }
        (!listing.skills.is_empty()).then_some(spec)
    }

    async fn run(
        self,
        _: ToolPermit,
        call: &Call<'_>,
        services: &ToolServices,
    ) -> Result<Outcome, Halt> {
        let ToolServices { home, host, .. } = services;
        let extensions = call.guard(host.texts(call.turn.scope())).await?;
        let all = call.guard(skills::on_offer(home, &extensions, Some(call.turn))).await?;
        let Some(found) = all.iter().find(|it| it.goes_by(&self.name)) else {
            let nearest =
                text::nearest(&self.name, all.iter().map(|it| &*it.name)).unwrap_or("none");
            return Ok(failed(format!("There is no such skill. The nearest is {nearest}.")));
        };
        let folder = &found.skill.folder;
        let root = match &found.owner {
            Owner::Project => return read_in_the_project(call, found, self.path).await,
            Owner::User => folder.clone(),
            Owner::Extension(id) => match call.guard(host.check_files(id)).await? {
                Ok(()) => home.extension(id),
                Err(error) => return Ok(failed(format!("The skill cannot be used: {error}."))),
            },
        };
        Ok(match self.path {
            None => Outcome::Answered(ToolOutput::new(format!(
                "{}\n\n{}",
                whereabouts(call, found),
                found.skill.body
            ))),
            Some(path) => match read_within(&root, &folder.join(path), &call.turn.workspace) {
                Ok(text) => Outcome::Answered(ToolOutput::new(text)),
                Err(error) => failed(format!("That file cannot be read: {error}.")),
            },
        })
    }
}

fn whereabouts(call: &Call<'_>, OnOffer { skill, owner, .. }: &OnOffer) -> String {
    let scripts = match (owner, call.turn.workspace.local_path()) {
        (Owner::Project, _) | (_, Some(_)) => "Run its scripts from there with `shell`",
        (_, None) => "Its scripts are not on the workspace's machine",
    };
    format!(
        "[This skill's folder is {}. Get its other files by giving `skill` a `path`. {scripts}.]",
        skill.folder.display()
    )
}

/// By a nested call, so that the rules, hooks and secret files of `read` hold.
async fn read_in_the_project(
    call: &Call<'_>,
    found: &OnOffer,
    path: Option<String>,
) -> Result<Outcome, Halt> {
    let file = found.skill.folder.join(path.as_deref().unwrap_or(SKILL));
    let request = NestedStart {
        name: "read".into(),
        input: [("path".to_owned(), file.to_string_lossy().into())].into_iter().collect(),
        timeout_ms: None,
        counts_the_queue: false,
        max_output_bytes: call.max_output_bytes,
    };
    let nested = match call.nesting.enqueue(request) {
        Ok(nested) => nested,
        Err(why) => return Ok(failed(format!("The skill was not read: {why}."))),
    };
    let (report, reported) = tokio::sync::oneshot::channel();
    let read =
        call.with_nested(reported, nested.run(|output| drop(report.send(output))).boxed()).await?;
    let mut output = read
        .and_then(Result::ok)
        .unwrap_or_else(|| call.timed_out(ToolOutput::default(), call.timeout));
    if path.is_none() && !output.is_error {
        output.content =
            format!("{}\n\n{}", whereabouts(call, found), output.content.text()).into();
    }
    Ok(Outcome::Answered(output))
}

/// Follows no link out of `root`. Synaps keeps a plugin's keys in its `config`.
fn read_within(root: &Path, path: &Path, workspace: &Workspace) -> io::Result<String> {
    let (root, path) = (root.canonicalize()?, path.canonicalize()?);
    let is_its_own = |it: &&Path| *it != Path::new("config") && !it.iter().any(is_undigested);
    let relative = path.strip_prefix(&root).ok().filter(is_its_own);
    if workspace.names_a_secret(
        relative.ok_or_else(|| io::Error::other("it is not one of the skill's files"))?,
    ) {
        return Err(io::Error::other("it is one of the `secret_files`"));
    }
    let text = text::lossy(&text::settings_bytes(&path)?)?;
    if text.contains('\0') {
        Err(io::Error::other("it is not text; use it through `shell`"))
    } else {
        Ok(text)
    }
}

fn failed(why: String) -> Outcome {
    Outcome::Answered(ToolOutput::error(why))
}
