//! What an extension consists of, and what of that cannot work here. The user sees both before they agree to it.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;
use turnhouse_agents::Profile;
use turnhouse_home::Home;
use turnhouse_host::manifest::{Manifest, Runs};
use turnhouse_plugin::{CommandHook, Contents};
use turnhouse_tools::misspelt;

use crate::check::idle_filters;

const DEPENDENCY_FILES: [&str; 2] = ["requirements.txt", "package.json"];

/// With `--json`, this is what a dry run prints.
#[derive(Serialize)]
pub(crate) struct Parts {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    /// Its own program's command line.
    program: Option<String>,
    skills: Vec<String>,
    commands: Vec<String>,
    agents: Vec<String>,
    mcp: Vec<String>,
    hooks: Vec<String>,
    pub(super) unsupported: Vec<String>,
}

impl Parts {
    pub(super) fn of(home: &Home, id: &str, folder: &Path, manifest: &Manifest) -> Self {
        let Contents { about, texts, servers, hooks, unsupported, .. } = &manifest.contents;
        let has_program = manifest.runs == Runs::Program;
        let of_the_program =
            manifest.access.hooks.iter().filter(|_| has_program).map(|hook| hook.kind.to_string());
        let of_programs = manifest.commands.iter().cloned();
        Self {
            id: id.to_owned(),
            version: about.version.clone(),
            program: has_program.then(|| {
                format!("{} {}", manifest.command, manifest.args.join(" ")).trim().to_owned()
            }),
            skills: texts.skills.iter().map(|it| it.name.clone()).collect(),
            commands: texts.commands.iter().map(|it| it.name.clone()).chain(of_programs).collect(),
            agents: texts.agents.iter().map(|it| it.name.clone()).collect(),
            mcp: servers.keys().cloned().collect(),
            hooks: hooks.iter().map(describe).chain(of_the_program).collect(),
            unsupported: [
                unsupported.clone(),
                of_agents(manifest),
                idle_filters(home, id, manifest),
                of_scripts(folder, manifest),
            ]
            .concat(),
        }
    }

    /// Each with its label. A name that was not among the parts `before` is marked.
    pub(super) fn lines(&self, before: Option<&Self>) -> Vec<(&'static str, String)> {
        let lists = |it: &Self| {
            [
                ("skills", it.skills.clone()),
                ("commands", it.commands.clone()),
                ("agents", it.agents.clone()),
            ]
        };
        let marked = |name: &String, old: Option<&[String]>| {
            if old.is_some_and(|old| !old.contains(name)) {
                format!("{name} (NEW)")
            } else {
                name.clone()
            }
        };
        let mut lines = Vec::from_iter(
            self.version
                .clone()
                .map(|it| ("version", it))
                .into_iter()
                .chain(self.program.clone().map(|it| ("runs", it))),
        );
        for (at, (label, names)) in
            lists(self).into_iter().enumerate().filter(|(_, (_, names))| !names.is_empty())
        {
            let old = before.map(|it| lists(it)[at].1.clone());
            lines.push((
                label,
                Vec::from_iter(names.iter().map(|name| marked(name, old.as_deref()))).join(", "),
            ));
        }
        let commands = self.hooks.iter().filter(|_| self.program.is_none());
        lines.extend(commands.map(|hook| ("hook", marked(hook, before.map(|it| &it.hooks[..])))));
        lines
    }

    pub(super) fn left_out(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.unsupported.iter().map(|what| ("left out", what.clone()))
    }
}

fn describe(CommandHook { point, matcher, condition, command, args, .. }: &CommandHook) -> String {
    let matcher = matcher.as_ref().map(|it| format!(" for {it}")).unwrap_or_default();
    let condition = condition.as_ref().map(|it| format!(" if {it}")).unwrap_or_default();
    format!(
        "{point:?}{matcher}{condition}: {command} {}",
        args.as_deref().unwrap_or_default().join(" ")
    )
    .trim()
    .to_owned()
}

/// Gives each caveat once, with all the agents that it holds for.
fn of_agents(manifest: &Manifest) -> Vec<String> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for agent in &manifest.contents.texts.agents {
        Profile::caveats(&agent.source, misspelt)
            .into_iter()
            .for_each(|it| names.entry(it).or_default().push(&*agent.name));
    }
    names
        .iter()
        .map(|(caveat, names)| format!("in the agent {}: {caveat}", names.join(", ")))
        .collect()
}

/// A skill's scripts run through `shell`, in the user's own environment, so nothing is built for them.
fn of_scripts(folder: &Path, manifest: &Manifest) -> Vec<String> {
    let is_built = |it: &walkdir::DirEntry| it.depth() == 1 && manifest.runs != Runs::Nothing;
    let is_skipped = |it: &walkdir::DirEntry| {
        it.depth() > 0
            && (it.file_name() == "node_modules"
                || it.file_name().as_encoded_bytes().starts_with(b"."))
    };
    let depth = if manifest.contents.texts.skills.is_empty() { 0 } else { 4 };
    let entries = walkdir::WalkDir::new(folder)
        .max_depth(depth)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|it| !is_skipped(it));
    let files = entries
        .flatten()
        .filter(|it| DEPENDENCY_FILES.iter().any(|name| it.file_name() == *name) && !is_built(it));
    let files = Vec::from_iter(
        files.filter_map(|it| Some(it.path().strip_prefix(folder).ok()?.display().to_string())),
    );
    Vec::from_iter((!files.is_empty()).then(|| {
        format!(
            "the packages in {}: its scripts run through `shell`, with those that you have",
            files.join(", ")
        )
    }))
}
