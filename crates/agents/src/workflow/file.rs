//! `workflows/NAME.toml`. All that could be wrong with one is found before a step runs.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;
use turnhouse_engine::schema::OutputSchema;
use turnhouse_home::text;
use turnhouse_protocol::ModelId;
use turnhouse_settings::Aliases;

use crate::{
    profile::Profile,
    shelf::{LibraryError, Mistake},
};

/// A workflow that has been checked: each need is a step, and there is no cycle.
pub struct Workflow {
    pub(super) name: String,
    /// In the order of the file.
    pub(super) steps: Vec<Step>,
}

pub(super) struct Step {
    pub(super) name: String,
    /// The steps that must be done first, by their places in `steps`.
    pub(super) needs: Vec<usize>,
    pub(super) prompt: String,
    pub(super) profile: Option<Profile>,
    /// It wins over the profile's.
    pub(super) model: Option<ModelId>,
    pub(super) output_schema: Option<OutputSchema>,
}

type FindProfile<'a> = &'a dyn Fn(&str) -> Result<Profile, LibraryError>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    description: String,
    #[serde(default)]
    steps: BTreeMap<Spanned<String>, WrittenStep>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    prompt: Spanned<String>,
    #[serde(default)]
    needs: Vec<Spanned<String>>,
    profile: Option<Spanned<String>>,
    model: Option<Spanned<ModelId>>,
    output_schema: Option<Spanned<WrittenSchema>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "output_schema is a table, or JSON in a string")]
enum WrittenSchema {
    Table(Map<String, Value>),
    Json(String),
}

/// Checks a file's steps, and says on which line of `source` a mistake is.
struct Reader<'a> {
    source: &'a str,
    find_profile: FindProfile<'a>,
    aliases: &'a Aliases,
}

pub(crate) fn description(source: &str) -> Result<String, Mistake> {
    parse(source).map(|file| file.description)
}

fn parse(source: &str) -> Result<File, Mistake> {
    toml::from_str(source).map_err(|error| {
        let line = text::line_at(source, error.span().map_or(0, |span| span.start));
        Mistake::new(line, text::suggest_key(error.message()))
    })
}

impl Workflow {
    pub(crate) fn parse(
        name: &str,
        source: &str,
        max_steps: usize,
        find_profile: FindProfile<'_>,
        aliases: &Aliases,
    ) -> Result<Self, Mistake> {
        Reader { source, find_profile, aliases }.read(name, max_steps)
    }

    /// One of its models, if every step has its own and so needs none of the session.
    pub fn own_model(&self) -> Option<ModelId> {
        let model =
            |step: &Step| step.model.clone().or_else(|| step.profile.as_ref()?.model.clone());
        self.steps.iter().map(model).collect::<Option<Vec<_>>>()?.pop()
    }
}

impl Reader<'_> {
    fn read(&self, name: &str, max_steps: usize) -> Result<Workflow, Mistake> {
        let mut written = Vec::from_iter(parse(self.source)?.steps);
        written.sort_by_key(|(name, _)| name.span().start);
        if written.is_empty() {
            return Err(Mistake::new(1, "a workflow needs a [steps.NAME] with a prompt"));
        }
        if let Some((extra, _)) = written.get(max_steps) {
            let message = format!(
                "there are more than {max_steps} steps; raise max_children under [agents] in config.toml"
            );
            return Err(self.mistake(extra, message));
        }
        let names: Vec<_> = written.iter().map(|(name, _)| name.get_ref().as_str()).collect();
        let steps = written.iter().map(|(name, step)| self.step(name, step, &names));
        let steps = steps.collect::<Result<Vec<_>, _>>()?;
        if let Some(cycle) = cycle(&steps) {
            let (step, next) = (&written[cycle[0]].1, names[cycle[1]]);
            let need = step.needs.iter().find(|need| need.get_ref() == next);
            let path = Vec::from_iter(cycle.iter().map(|at| names[*at])).join(" needs ");
            return Err(
                self.mistake(need.unwrap_or(&step.prompt), format!("there is a cycle: {path}"))
            );
        }
        Ok(Workflow { name: name.to_owned(), steps })
    }

    fn step(
        &self,
        name: &Spanned<String>,
        step: &WrittenStep,
        names: &[&str],
    ) -> Result<Step, Mistake> {
        if step.prompt.get_ref().trim().is_empty() {
            return Err(self.mistake(&step.prompt, "the prompt is empty"));
        }
        let profile = |name: &Spanned<String>| {
            (self.find_profile)(name.get_ref()).map_err(|error| self.mistake(name, error))
        };
        let model = |name: &Spanned<ModelId>| {
            self.aliases.model(name.get_ref()).map_err(|error| self.mistake(name, error))
        };
        Ok(Step {
            name: name.get_ref().clone(),
            prompt: step.prompt.get_ref().trim().replace("\r\n", "\n"),
            profile: step.profile.as_ref().map(profile).transpose()?,
            model: step.model.as_ref().map(model).transpose()?,
            output_schema: step.output_schema.as_ref().map(|json| self.schema(json)).transpose()?,
            needs: self.places(&step.needs, names)?,
        })
    }

    /// Where each of the needs is among `names`. A need that is repeated counts once.
    fn places(&self, needs: &[Spanned<String>], names: &[&str]) -> Result<Vec<usize>, Mistake> {
        let mut places = Vec::new();
        for need in needs {
            let Some(place) = names.iter().position(|name| name == need.get_ref()) else {
                let typed = text::cut(need.get_ref(), 256);
                let nearest = text::nearest(need.get_ref(), names.iter().copied()).unwrap_or("");
                let message = format!("there is no step `{typed}`; the nearest is `{nearest}`");
                return Err(self.mistake(need, message));
            };
            if !places.contains(&place) {
                places.push(place);
            }
        }
        Ok(places)
    }

    fn schema(&self, written: &Spanned<WrittenSchema>) -> Result<OutputSchema, Mistake> {
        let json = match written.get_ref() {
            WrittenSchema::Table(table) => table.clone(),
            WrittenSchema::Json(json) => serde_json::from_str(json).map_err(|error| {
                self.mistake(written, format!("output_schema is not JSON: {error}"))
            })?,
        };
        OutputSchema::new(json).map_err(|error| self.mistake(written, error))
    }

    fn mistake<T>(&self, at: &Spanned<T>, message: impl std::fmt::Display) -> Mistake {
        Mistake::new(text::line_at(self.source, at.span().start), message)
    }
}

/// Steps that each need the next, with the first again at the end.
fn cycle(steps: &[Step]) -> Option<Vec<usize>> {
    let mut can_run = vec![false; steps.len()];
    while let Some(ready) = (0..steps.len())
        .find(|at| !can_run[*at] && steps[*at].needs.iter().all(|need| can_run[*need]))
    {
        can_run[ready] = true;
    }
    // Each step that is left needs another that is, so following them must come round.
    let mut path = vec![can_run.iter().position(|can_run| !can_run)?];
    loop {
        let next = *steps[*path.last()?].needs.iter().find(|need| !can_run[**need])?;
        let seen = path.iter().position(|at| *at == next);
        path.push(next);
        if let Some(start) = seen {
            return Some(path.split_off(start));
        }
    }
}
