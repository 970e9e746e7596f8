//! What a model is told of its job: the system prompt, and the project's instructions.

use std::{collections::HashSet, io, mem, path::PathBuf};

use parking_lot::Mutex;
use turnhouse_gate::Gate;
use turnhouse_home::text;
use turnhouse_protocol::{EventKind, api::Approval};
use turnhouse_workspace::{GitState, Instructions, Workspace};

use crate::{
    recorder::Recorder,
    rules::{Rules, Ruling},
    running::RunningTurn,
    spec::TurnSpec,
};

const MAX_USERS_BYTES: usize = 32 * 1024;
const HABITS: &str = "When you work on code, read it before you change it, keep changes small, and check \
    them with its tests. Commit only when asked.";
const READ_IT: &str = "Read that file before you go on.";
const PLANNING: &str = "You are in plan mode, and can change nothing. Look into what the request \
    touches, and reply with a plan: short, numbered steps, and how to check the result. The user will \
    accept it, change it or drop it.";

/// It owns what a round's calls have turned up for the model, until the history takes that in: the paths whose
/// folders may have instructions, and the tools that a search has found.
pub struct Briefing {
    pub system_prompt: String,
    /// None if the user has replaced the system prompt, and the project's instructions with it.
    touched: Option<Mutex<Touched>>,
    found: Mutex<Vec<String>>,
}

#[derive(Default)]
struct Touched {
    all: HashSet<PathBuf>,
    new: Vec<PathBuf>,
}

impl Briefing {
    /// `rules` are the user's own, without the policy's.
    pub(crate) async fn new(
        spec: &TurnSpec,
        workspace: &Workspace,
        recorder: &Recorder,
        rules: &Rules,
        gate: &Gate,
    ) -> Self {
        let settings = &spec.settings;
        let mut parts = match &settings.system {
            Some(system) => vec![system.to_string()],
            None => {
                let files = workspace.instructions().await;
                let all = users_own(spec).into_iter().chain(ruled_with_policy(files, rules, gate));
                let all = all.filter_map(|file| Some(readable(file, recorder)?.1));
                [situation(spec, workspace)].into_iter().chain(all).collect()
            }
        };
        parts.extend(settings.append_system.clone());
        parts.extend(settings.plan.then(|| PLANNING.to_owned()));
        parts.retain(|part| !part.is_empty());
        Self {
            system_prompt: parts.join("\n\n"),
            touched: settings.system.is_none().then(Mutex::default),
            found: Mutex::default(),
        }
    }

    /// Puts these deferred tools on offer, from the next round on.
    pub fn offer(&self, names: impl IntoIterator<Item = String>) {
        self.found.lock().extend(names);
    }

    pub(crate) fn found_tools(&self) -> Option<EventKind> {
        let names = mem::take(&mut *self.found.lock());
        (!names.is_empty()).then(|| EventKind::tools_found(names))
    }

    /// A file tool has used this path.
    pub fn touch(&self, path: PathBuf) {
        if let Some(mut touched) = self.touched.as_ref().map(Mutex::lock)
            && touched.all.insert(path.clone())
        {
            touched.new.push(path);
        }
    }

    /// The instructions of the folders that were touched since this was last asked, but for those `given`.
    ///
    /// They are stored, so one that a rule or a hook has a say in is only named, for `read` to fetch.
    pub(crate) async fn news(
        &self,
        turn: &RunningTurn,
        rules: &Rules,
        given: &HashSet<String>,
    ) -> Vec<EventKind> {
        let paths =
            self.touched.as_ref().map(|it| mem::take(&mut it.lock().new)).unwrap_or_default();
        if paths.is_empty() {
            return Vec::new();
        }
        let found = turn.workspace.instructions_for(paths).await.into_iter();
        let found = found.filter(|file| !given.contains(&file.path)).filter_map(|file| {
            let mut file = ruled(file, rules);
            if turn.has_output_guard() {
                file.text = file.text.map(|_| READ_IT.into());
            }
            readable(file, &turn.recorder)
        });
        found.map(|(path, text)| EventKind::instructed(path, text)).collect()
    }

    /// The history has lost what it was given, so the next touch of each folder counts again.
    pub(crate) fn forget(&self) {
        self.touched.iter().for_each(|touched| touched.lock().all.clear());
    }
}

/// It holds nothing that a turn's work would change, so that a provider's cache keeps working.
fn situation(spec: &TurnSpec, workspace: &Workspace) -> String {
    let mut text = format!(
        "You are a helpful assistant. Use tools when they help. The workspace is {}. Give tools \
         paths that are relative to it.",
        workspace.path().display()
    );
    if workspace.local_path().is_none() {
        // Reading it here would open the link for a turn that may never need it.
        text += " Before you work in it, read its AGENTS.md, if it has one.";
    }
    let platform = match workspace.local_path() {
        Some(_) => format!("Linux {}", std::env::consts::ARCH),
        None => "Linux, on another machine".into(),
    };
    let date = jiff::Timestamp::now().strftime("%Y-%m-%d");
    text += &format!(" {HABITS}\n\nPlatform: {platform}\nDate: {date} (UTC)");
    if workspace.local_path().is_some() {
        text += &format!("\nGit: {}", workspace.git_state().map_or("no repository".into(), git));
    }
    let mode = match spec.settings.approval() {
        _ if spec.settings.plan => "plan",
        Approval::Auto => "auto: edits and commands run without asking",
        Approval::ReadOnly => {
            "read_only: edits are denied, and so is any command that is not read_only"
        }
        _ => "ask: the user approves each edit, and each command that is not read_only",
    };
    let sandbox = if spec.workspace.shell.sandbox { "on" } else { "off" };
    text + &format!("\nMode: {mode}\nSandbox for commands: {sandbox}")
}

fn git(GitState { top, branch, in_progress }: GitState) -> String {
    let head = branch.map_or("with a detached HEAD".into(), |branch| format!("on branch {branch}"));
    let unfinished =
        in_progress.map(|what| format!(", in the middle of a {what}")).unwrap_or_default();
    format!("a repository at {}, {head}{unfinished}", top.display())
}

fn users_own(spec: &TurnSpec) -> Option<Instructions> {
    let text =
        match text::settings_bytes(&spec.workspace.instructions).and_then(|it| text::lossy(&it)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Err(error) => Err(error.to_string()),
            Ok(text) => Ok(text::abridged(&text, MAX_USERS_BYTES, text::left_out)),
        };
    Some(Instructions { path: "the user's own AGENTS.md".into(), target: None, text })
}

fn ruled_with_policy(files: Vec<Instructions>, rules: &Rules, gate: &Gate) -> Vec<Instructions> {
    if files.is_empty() {
        return files;
    }
    // With a policy that cannot be read, the turn is about to be refused.
    let Ok(policy) = gate.policy() else { return Vec::new() };
    let rules = rules.under(&policy);
    files.into_iter().map(|file| ruled(file, &rules)).collect()
}

/// Without its text, unless the rules would let `read` have that unasked.
fn ruled(mut file: Instructions, rules: &Rules) -> Instructions {
    match file.target.as_ref().and_then(|it| rules.on_reading(&it.subject, it.path.as_deref())) {
        Some(Ruling::Deny(rule)) => {
            file.text = Err(format!("the rule `{rule}` forbids reading it"))
        }
        Some(Ruling::Ask(_)) => file.text = file.text.map(|_| READ_IT.into()),
        Some(Ruling::Allow(_)) | None => {}
    }
    file
}

/// Its path, and its text as the model gets that. The user is told of one that cannot be read.
fn readable(
    Instructions { path, text, .. }: Instructions,
    recorder: &Recorder,
) -> Option<(String, String)> {
    let text =
        text.inspect_err(|why| recorder.notice("turnhouse", format!("{path} is left out: {why}")));
    let text = text.ok().filter(|text| !text.trim().is_empty())?;
    let text = format!("Instructions from {path}:\n\n{text}");
    Some((path, text))
}
