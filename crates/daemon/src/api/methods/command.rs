//! `command.*`: what a client can offer as slash commands.

use std::sync::Arc;

use turnhouse_host::Scope;
use turnhouse_plugin::{PromptCommand, Texts};
use turnhouse_protocol::{
    api::{CommandExpand, CommandInfo, CommandList, Commands, Expanded, ExtensionState},
    extension::GetPrompt,
};

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{RegisterResult, Table},
        validate,
    },
    daemon::Daemon,
};

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.method(list)?;
    table.method(expand)
}

async fn list(
    daemon: Arc<Daemon>,
    params: CommandList,
    caller: Caller,
) -> Result<Commands, ApiError> {
    let cwd = params.cwd.map(validate::folder).transpose()?;
    let env = caller.env.load_full();
    caller.wait(all(&daemon, Scope::of_client(env.as_deref(), cwd.as_deref()))).await
}

async fn expand(
    daemon: Arc<Daemon>,
    params: CommandExpand,
    caller: Caller,
) -> Result<Expanded, ApiError> {
    let cwd = params.cwd.clone().map(validate::folder).transpose()?;
    let env = caller.env.load_full();
    let mut expanded = Expanded::default();
    expanded.prompt = caller
        .wait(prompt(&daemon, params, Scope::of_client(env.as_deref(), cwd.as_deref())))
        .await??;
    Ok(expanded)
}

async fn all(daemon: &Daemon, scope: Scope<'_>) -> Commands {
    let Daemon { host, turns, .. } = daemon;
    let mut listed = Commands::default();
    let mut add = |name, extension, description, is_a_prompt| {
        let mut command = CommandInfo::default();
        command.name = name;
        command.extension = extension;
        command.description = description;
        command.prompt = is_a_prompt;
        listed.commands.push(command);
    };
    for workflow in turns.tools().services().library.index(&Vec::new()).workflows {
        add(workflow.name, None, workflow.description, false);
    }
    for extension in host.extensions(scope).await {
        use ExtensionState::{Disabled, Invalid, Untrusted};
        if !extension.bundled
            && !matches!(extension.state, Untrusted | Disabled | Invalid)
            && let Ok(details) = host.details(&extension.id, false, scope).await
        {
            for name in details.commands {
                add(
                    name,
                    Some(extension.id.clone()),
                    format!("A command of {}", extension.id),
                    false,
                );
            }
        }
    }
    for (owner, command) in written(daemon, scope).await {
        add(command.name, owner, command.description, true);
    }
    for (id, prompt) in host.prompts(false, scope).await {
        add(prompt.name, Some(id), prompt.description, true);
    }
    listed
}

/// The first that goes by the name, in the order of the list.
async fn prompt(
    daemon: &Daemon,
    asked: CommandExpand,
    scope: Scope<'_>,
) -> Result<Option<String>, ApiError> {
    let goes_by = |owner: Option<&str>, name: &str| {
        asked.name == name || asked.name.split_once(':') == Some((owner.unwrap_or("user"), name))
    };
    if let Some((_, command)) =
        written(daemon, scope).await.iter().find(|(owner, it)| goes_by(owner.as_deref(), &it.name))
    {
        return Ok(Some(command.expand(&asked.arguments)));
    }
    let served = daemon.host.prompts(true, scope).await;
    let Some((id, prompt)) = served.into_iter().find(|(id, it)| goes_by(Some(id), &it.name)) else {
        let faulty = Texts::users_commands(&daemon.home.commands()).left_out;
        let file = format!("{}.md", asked.name.replace(':', "/"));
        let meant = faulty.into_iter().find(|why| {
            why.split([' ', ',', ':']).any(|word| word.trim_start_matches("./") == file)
        });
        return meant.map_or(Ok(None), |why| {
            Err(ApiError::Params(format!("your command is faulty: {why}")))
        });
    };
    let mut request = GetPrompt::default();
    request.name = prompt.name;
    request.arguments = asked.arguments;
    daemon.host.prompt(&id, &request, scope).await.map(Some).map_err(|error| {
        ApiError::Params(format!(
            "{error}{}",
            error.detail().map(|it| format!(": {it}")).unwrap_or_default()
        ))
    })
}

/// The prompts that are files: the user's own, and then each extension's with its id. A skill counts as one.
async fn written(daemon: &Daemon, scope: Scope<'_>) -> Vec<(Option<String>, PromptCommand)> {
    let own = [
        Texts::users_commands(&daemon.home.commands()),
        Texts::users_skills(&daemon.home.skills()),
    ];
    let own = own.into_iter().map(|texts| (None, Arc::new(texts)));
    let of_extensions =
        daemon.host.texts(scope).await.into_iter().map(|(id, texts)| (Some(id), texts));
    let mut all = Vec::new();
    for (owner, texts) in own.chain(of_extensions) {
        let skills =
            texts.skills.iter().filter(|skill| skill.is_for_users).map(|skill| skill.as_command());
        all.extend(
            texts.commands.iter().cloned().chain(skills).map(|command| (owner.clone(), command)),
        );
    }
    all
}
