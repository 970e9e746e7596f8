//! One made-up request to each provider, tool and hook.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use turnhouse_gate::trust::Hook;
use turnhouse_host::{
    ShownTools,
    manifest::Protocol,
    parts::{TOOL_CALL_KEYS, adapt, request_params, translate},
};
use turnhouse_protocol::{
    Message, Method, Role,
    extension::{
        Capabilities, HookEvent, ListModels, ListedModels, ModelSpec, PROVIDER_COMPLETE,
        ProviderRequest, ProviderSpec, ToolCall, ToolSpec,
    },
};
use turnhouse_rpc::RemoteError;

use super::{
    lifecycle,
    link::{Link, Lost, Response},
    report::{Check, Report},
    sample::{self, SESSION, TEXT},
    shapes::{self, ShapeError},
    test_home::TestHome,
};

/// The host's default time for a hook's answer.
const HOOK_TIMEOUT: Duration = Duration::from_secs(5);

struct Prober<'a> {
    link: &'a mut Link,
    test_home: &'a TestHome,
    report: &'a mut Report,
    sent: Vec<(&'static str, Value)>,
}

/// Probes all that the extension registers, and gives the requests that were sent.
pub(super) async fn run(
    link: &mut Link,
    test_home: &TestHome,
    registered: &Capabilities,
    report: &mut Report,
) -> Vec<(&'static str, Value)> {
    let mut prober = Prober { link, test_home, report, sent: Vec::new() };
    for provider in &registered.providers {
        prober.provider(provider).await;
    }
    for tool in &registered.tools {
        prober.tool(tool).await;
    }
    for hook in &test_home.grant.access.hooks {
        prober.hook(hook).await;
    }
    prober.sent
}

impl Prober<'_> {
    async fn provider(&mut self, provider: &ProviderSpec) {
        let mut model = provider.models.first().cloned();
        if provider.dynamic_models {
            let mut list = ListModels::default();
            list.provider_id.clone_from(&provider.id);
            let what = format!("{} of {}", ListModels::NAME, provider.id);
            if let Some(result) =
                self.ask(Check::Providers, &what, ListModels::NAME, json!(list)).await
            {
                let listed =
                    self.judge(Check::Providers, &what, shapes::parse(result), "{models: [{id}]}");
                model = model
                    .or(listed.and_then(|listed: ListedModels| listed.models.into_iter().next()));
            }
        }
        let model = model.unwrap_or_else(|| ModelSpec::new("default"));
        let mut request = ProviderRequest::default();
        request.model = format!("{}:{}:{}", self.test_home.id, provider.id, model.id);
        request.messages.push(Arc::new(Message::new(Role::User, TEXT)));
        request.provider_id = provider.id.clone();
        request.model_id = model.id;
        let method =
            if model.capabilities.streaming { ProviderRequest::NAME } else { PROVIDER_COMPLETE };
        let what = format!("{method} of {}", request.model);
        request.system_prompt = Some(TEXT.into());
        let params =
            json!(request_params(self.link.protocol, &mut request, &ShownTools::default()));
        if let Some(result) = self.ask(Check::Providers, &what, method, params).await {
            let shape = r#"{content: [{type: "text", text}], stop_reason?, usage?}"#;
            self.judge(Check::Providers, &what, shapes::reply(result), shape);
        }
    }

    async fn tool(&mut self, tool: &ToolSpec) {
        let Some(input) = sample::input(&tool.input_schema) else {
            let problem = format!("{} was not called, for want of an input that fits", tool.name);
            return self.report.warn(Check::Tools, problem, "give its input_schema `examples`");
        };
        let mut call = ToolCall::default();
        call.name = tool.name.clone();
        call.input = input;
        call.call_id = format!("call_{}", self.sent.len());
        call.session_id = Some(SESSION.into());
        call.cwd = self.link.greeting.data_dir.clone();
        call.caller.root_session_id = SESSION.into();
        let what = format!("the call {} {}", tool.name, json!(call.input));
        let params = adapt(self.link.protocol, &call, &TOOL_CALL_KEYS);
        // In version 1 any result will do.
        if let Some(result) = self.ask(Check::Tools, &what, ToolCall::NAME, params).await
            && self.link.protocol == Protocol::V2
        {
            let shape = "{content, is_error?}, where content is a string, or text and image blocks";
            self.judge(Check::Tools, &what, shapes::output(result, &call), shape);
        }
    }

    async fn hook(&mut self, hook: &Hook) {
        let what = format!("the hook {}", hook.kind);
        let mut event = sample::event(hook);
        event.cwd = Some(self.link.greeting.data_dir.clone());
        let translated = translate(&event).filter(|_| self.link.protocol == Protocol::V1);
        let params = json!(translated.map_or(event, |(event, _)| event));
        if let Some(result) = self.ask(Check::Hooks, &what, HookEvent::NAME, params).await {
            let shape = format!(r#"{{"action": "continue"}}{}"#, shapes::other_actions(hook.kind));
            self.judge(
                Check::Hooks,
                &what,
                shapes::action(result, hook.kind, &self.test_home.grant),
                &shape,
            );
        }
    }

    /// The result, if it gave one. A provider or a tool may have good cause to fail here, with no
    /// network or files. A hook must answer whatever happens.
    async fn ask(
        &mut self,
        check: Check,
        what: &str,
        method: &'static str,
        params: Value,
    ) -> Option<Value> {
        if self.link.is_lost {
            return None;
        }
        let answer = self.answer(check, what, method, &params).await;
        self.sent.push((method, params));
        match answer {
            Ok(Some(Ok(result))) => {
                self.report.ran(check);
                return Some(result);
            }
            Ok(Some(Err(error))) => {
                let is_missing = error.code == RemoteError::METHOD_NOT_FOUND;
                let fix = match check {
                    _ if is_missing => {
                        format!("handle {method}, since it declares what needs that")
                    }
                    Check::Hooks => "always answer; a tool hook that fails blocks the call".into(),
                    _ => "none, if it is right to fail on made-up input in the base sandbox".into(),
                };
                let problem = format!("{what} gave an error, and no result to check: {error}");
                self.report.add(check, is_missing || check == Check::Hooks, problem, fix);
            }
            Ok(None) => {}
            Err(lost) => lifecycle::report_loss(&lost, check, what, self.report),
        }
        None
    }

    /// Sends a request and waits for its answer. `None` if that was late, which is reported.
    async fn answer(
        &mut self,
        check: Check,
        what: &str,
        method: &str,
        params: &Value,
    ) -> Result<Option<Response>, Lost> {
        let (link, report) = (&mut *self.link, &mut *self.report);
        let patience =
            if check == Check::Hooks { link.patience.min(HOOK_TIMEOUT) } else { link.patience };
        let mut pending = link.send(method, params).await?;
        if let Some(answer) = link.wait(&mut pending, patience).await? {
            return Ok(Some(answer));
        }
        if link.protocol == Protocol::V1 {
            return Err(link.lose(Lost::Silent(patience)));
        }
        let is_hook = check == Check::Hooks;
        let fix = if is_hook { "answer sooner" } else { "if it is only slow, raise --timeout-ms" };
        report.add(check, is_hook, format!("{what} took more than {patience:?}"), fix);
        lifecycle::report_cancel(link.cancel(&mut pending).await.err(), method, report);
        Ok(None)
    }

    /// Gives an answer's value, or reports its flaw along with the `shape` that it should have had.
    fn judge<T>(
        &mut self,
        check: Check,
        what: &str,
        read: Result<T, ShapeError>,
        shape: &str,
    ) -> Option<T> {
        match read {
            Ok(value) => Some(value),
            Err(flaw) => {
                let problem = format!("the answer to {what} {flaw}");
                self.report.fail(check, problem, format!("answer {shape}"));
                None
            }
        }
    }
}
