//! Running a bundle's command hooks as Claude Code does: each is given the event as JSON on stdin, and answers by
//! its exit code and its stdout.

use std::{
    io,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    time::timeout,
};
use turnhouse_home::template;
use turnhouse_plugin::{
    CommandHook, HookPoint,
    dialect::{self, Dialect, Translation},
};
use turnhouse_sdk::protocol::extension::{HookAction, HookEvent, HookKind};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const BLOCKS: i32 = 2;
/// What interpreters say of a script that they cannot run. Several then exit with the very code that blocks a call.
const BROKEN: [&str; 7] = [
    "can't open file",
    ": cannot open",
    "yntax error",
    "unexpected EOF",
    "SyntaxError",
    "ModuleNotFoundError",
    "Cannot find module",
];
/// How long the pipes of a command that has ended are still read. Something that it left running may hold them.
const DRAIN: Duration = Duration::from_millis(50);

pub(crate) struct Hooks {
    /// The extension's.
    pub(crate) id: String,
    pub(crate) hooks: Vec<CommandHook>,
    /// Every command is then run, whatever it is for.
    pub(crate) is_trial: bool,
}

/// A command that gave no answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HookError {
    #[error("its command cannot be run: {0}")]
    Run(#[from] io::Error),
    #[error("its command did not end within {0:?}")]
    Slow(Duration),
    #[error("its command ended with {0}: {1}")]
    Failed(ExitStatus, String),
}

/// What the commands for one event have said, taken together.
#[derive(Default)]
struct Verdict {
    objection: Option<String>,
    question: Option<String>,
    /// In Claude Code's terms.
    input: Option<Value>,
    for_the_model: Vec<String>,
    for_the_user: Vec<String>,
}

impl Hooks {
    /// `own` is the server and the tool, if the event is about one of the bundle's own.
    pub(crate) async fn handle(
        &self,
        event: &HookEvent,
        own: Option<(&str, &str)>,
    ) -> Result<HookAction, HookError> {
        let Some(point) = point_of(event) else { return Ok(HookAction::Continue) };
        let input = event.tool_input.clone().unwrap_or_default();
        let translation = event
            .tool_runtime_name
            .as_ref()
            .and_then(|tool| Dialect::Claude.translate(tool, &input));
        let names = self.names(event, translation.as_ref(), own);
        let theirs = translation.as_ref().map_or(input.clone(), |it| it.outward(&input));
        let stand_ins = event.tool_runtime_name.iter().filter(|_| point == HookPoint::PreToolUse);
        let stand_ins = stand_ins.flat_map(|tool| dialect::stand_ins(tool, &input));

        let mut verdict = Verdict::default();
        self.consult(event, point, &names, theirs, &mut verdict).await?;
        for (name, input) in stand_ins {
            let mut other = Verdict::default();
            self.consult(event, point, &[name.into()], input, &mut other).await?;
            verdict.objection = verdict.objection.or(other.objection);
            // A change to another tool's input cannot be applied to this call.
            let would_change = other.input.map(|_| "it would have changed this call".into());
            verdict.question = verdict.question.or(other.question).or(would_change);
            verdict.for_the_user.extend(other.for_the_user);
        }
        Ok(verdict.action(point, event, translation.as_ref()))
    }

    /// Runs the commands that are for a tool of these `names`, with that `input`.
    async fn consult(
        &self,
        event: &HookEvent,
        point: HookPoint,
        names: &[String],
        input: Value,
        verdict: &mut Verdict,
    ) -> Result<(), HookError> {
        let mut payload = payload(event, point, names.first().map_or("", String::as_str), input);
        for hook in self.hooks.iter().filter(|hook| hook.point == point) {
            let is_for_it = point == HookPoint::SessionStart
                || hook.matches(names) && hook.applies_to(names, &payload["tool_input"]);
            if self.is_trial {
                check_that_it_runs(hook, &payload).await?;
            }
            if !is_for_it || point == HookPoint::PreToolUse && verdict.objection.is_some() {
                continue;
            }
            match run(hook, &payload).await.and_then(|ran| verdict.add(point, ran)) {
                Ok(()) => {
                    if let Some(input) = &verdict.input {
                        payload["tool_input"] = input.clone();
                    }
                }
                // Only this one guards anything.
                Err(error) if point == HookPoint::PreToolUse => return Err(error),
                Err(error) => {
                    verdict.for_the_user.push(format!("its {point:?} hook failed: {error}"))
                }
            }
        }
        Ok(())
    }

    /// All that the tool may be called in a matcher. The first is the name that a command is given.
    fn names(
        &self,
        event: &HookEvent,
        translation: Option<&Translation>,
        own: Option<(&str, &str)>,
    ) -> Vec<String> {
        let Some(ours) = &event.tool_runtime_name else { return Vec::new() };
        let of_its_own = own.into_iter().flat_map(|(server, tool)| {
            [format!("mcp__plugin_{}_{server}__{tool}", self.id), format!("mcp__{server}__{tool}")]
        });
        let of_another = ours.split_once(':').map(|(id, tool)| format!("mcp__{id}__{tool}"));
        let built_in = translation
            .map(|it| it.name)
            .into_iter()
            .chain(dialect::synonyms(ours).filter(|_| translation.is_some()));
        built_in
            .map(Into::into)
            .chain(of_its_own)
            .chain(of_another)
            .chain(event.tool_name.clone())
            .collect()
    }
}

fn point_of(event: &HookEvent) -> Option<HookPoint> {
    Some(match event.kind {
        HookKind::BeforeToolCall => HookPoint::PreToolUse,
        // That event is about what clients are shown of a call, which has had its own.
        HookKind::AfterToolCall if event.data.is_some() => return None,
        HookKind::AfterToolCall if event.is_error == Some(true) => HookPoint::PostToolUseFailure,
        HookKind::AfterToolCall => HookPoint::PostToolUse,
        HookKind::BeforeMessage => HookPoint::UserPromptSubmit,
        HookKind::OnSessionStart => HookPoint::SessionStart,
        _ => return None,
    })
}

fn payload(event: &HookEvent, point: HookPoint, tool: &str, mut input: Value) -> Value {
    // Claude Code's file tools take whole paths, and hooks match on those.
    if let Some((cwd, path)) = event.cwd.as_ref().zip(input["file_path"].as_str()) {
        input["file_path"] = json!(cwd.join(path).components().collect::<std::path::PathBuf>());
    }
    let output = event.tool_output.as_deref().unwrap_or_default();
    let response = if tool == "Bash" {
        json!({"stdout": output, "stderr": ""})
    } else {
        json!({"output": output})
    };
    let mut payload = match point {
        HookPoint::PreToolUse => json!({"tool_name": tool, "tool_input": input}),
        HookPoint::PostToolUse => {
            json!({"tool_name": tool, "tool_input": input, "tool_response": response})
        }
        HookPoint::PostToolUseFailure => {
            json!({"tool_name": tool, "tool_input": input, "error": output})
        }
        HookPoint::UserPromptSubmit => json!({"prompt": event.message}),
        HookPoint::SessionStart => json!({"source": "startup"}),
    };
    payload["hook_event_name"] = json!(point);
    payload["session_id"] = json!(event.session_id);
    payload["cwd"] = json!(event.cwd.as_deref().unwrap_or(Path::new(".")));
    payload["transcript_path"] = "".into();
    payload["permission_mode"] = "default".into();
    payload
}

/// Gives how it ended, its stdout and its stderr. The event reaches it only on stdin, so no shell reads that.
async fn run(
    hook: &CommandHook,
    payload: &Value,
) -> Result<(ExitStatus, String, String), HookError> {
    let fill = |text: &String| {
        template::fill(text, |name| std::env::var(name).ok()).unwrap_or(text.clone())
    };
    let (program, args) = match &hook.args {
        Some(args) => (fill(&hook.command), args.iter().map(fill).collect()),
        None => ("bash".to_owned(), vec!["-c".to_owned(), hook.command.clone()]),
    };
    let mut child =
        turnhouse_process::command_within(program).args(args).stderr(Stdio::piped()).spawn()?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut said, mut complained) = (Vec::new(), Vec::new());
    let status = {
        let write = async {
            // It need not read all of it.
            stdin?.write_all(payload.to_string().as_bytes()).await.ok()
        };
        let mut pipes = std::pin::pin!(async {
            tokio::join!(write, read(stdout, &mut said), read(stderr, &mut complained));
        });
        let ended = async {
            tokio::select! {
                () = &mut pipes => child.wait().await,
                status = child.wait() => {
                    let _ = timeout(DRAIN, &mut pipes).await;
                    status
                }
            }
        };
        timeout(hook.timeout, ended).await.map_err(|_| HookError::Slow(hook.timeout))??
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    Ok((status, text(&said), text(&complained)))
}

async fn check_that_it_runs(hook: &CommandHook, payload: &Value) -> Result<(), HookError> {
    let (status, _, stderr) = run(hook, payload).await?;
    let is_broken = match status.code() {
        Some(126 | 127) => true,
        Some(1 | BLOCKS) => BROKEN.iter().any(|words| stderr.contains(words)),
        _ => false,
    };
    if is_broken { Err(HookError::Failed(status, stderr)) } else { Ok(()) }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) -> Option<u64> {
    let mut pipe = pipe?.take(MAX_OUTPUT_BYTES);
    while pipe.read_buf(into).await.ok()? > 0 {}
    tokio::io::copy(pipe.get_mut(), &mut tokio::io::sink()).await.ok()
}

impl Verdict {
    /// Takes in one command's answer. Its `allow` counts for nothing, since only the user approves a call.
    fn add(
        &mut self,
        point: HookPoint,
        (status, stdout, stderr): (ExitStatus, String, String),
    ) -> Result<(), HookError> {
        match status.code() {
            Some(0) if !stderr.is_empty() => eprintln!("{stderr}"),
            Some(0) => {}
            Some(BLOCKS) if point != HookPoint::SessionStart => {
                self.objection.get_or_insert(stderr);
                return Ok(());
            }
            _ => return Err(HookError::Failed(status, stderr)),
        }
        let Ok(said @ Value::Object(_)) = serde_json::from_str(&stdout) else {
            let is_context = matches!(point, HookPoint::UserPromptSubmit | HookPoint::SessionStart);
            self.for_the_model.extend(Some(stdout).filter(|text| is_context && !text.is_empty()));
            return Ok(());
        };
        let specific = &said["hookSpecificOutput"];
        let text =
            |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let reasons = [
            &specific["permissionDecisionReason"],
            &said["reason"],
            &said["stopReason"],
            &said["systemMessage"],
        ];
        let reason = reasons.into_iter().find_map(text).unwrap_or("it gave no reason".into());
        if specific["permissionDecision"] == "deny"
            || said["decision"] == "block"
            || said["continue"] == false
        {
            self.objection.get_or_insert(reason);
        } else if specific["permissionDecision"] == "ask" {
            self.question.get_or_insert(reason);
        } else {
            self.for_the_user.extend(text(&said["systemMessage"]));
        }
        self.input =
            specific.get("updatedInput").filter(|it| it.is_object()).cloned().or(self.input.take());
        self.for_the_model.extend(text(&specific["additionalContext"]));
        Ok(())
    }

    /// A hook has one action, so the weightiest is taken. What else was said is in the log.
    fn action(
        self,
        point: HookPoint,
        event: &HookEvent,
        translation: Option<&Translation>,
    ) -> HookAction {
        let Self { objection, mut question, input, for_the_model, mut for_the_user } = self;
        if point == HookPoint::PreToolUse {
            for_the_user.extend(for_the_model.iter().map(|it| format!("its hook notes: {it}")));
            if let Some(question) = question.as_mut().filter(|_| input.is_some()) {
                question.push_str(
                    " (It would also have changed the input, which a hook that asks cannot.)",
                );
            }
        }
        for_the_user.iter().for_each(|message| eprintln!("{message}"));
        let action = match point {
            HookPoint::PreToolUse => objection
                .map(|reason| HookAction::Block { reason })
                .or(question.map(|message| HookAction::Confirm { message }))
                .or(input.map(|input| HookAction::Modify {
                    input: translation.map_or(input.clone(), |it| it.inward(&input)),
                })),
            HookPoint::PostToolUse | HookPoint::PostToolUseFailure => {
                let said = Vec::from_iter(objection.into_iter().chain(for_the_model)).join("\n");
                let output = event.tool_output.as_deref().unwrap_or_default();
                (!said.is_empty()).then(|| HookAction::Replace {
                    output: format!("{output}\n\n[A hook says: {said}]"),
                })
            }
            HookPoint::UserPromptSubmit if objection.is_some() => {
                objection.map(|reason| HookAction::Block { reason })
            }
            HookPoint::UserPromptSubmit | HookPoint::SessionStart => (!for_the_model.is_empty())
                .then(|| HookAction::Inject { content: for_the_model.join("\n\n") }),
        };
        let notice = (!for_the_user.is_empty())
            .then(|| HookAction::Notify { message: for_the_user.join("\n") });
        action.or(notice).unwrap_or(HookAction::Continue)
    }
}
