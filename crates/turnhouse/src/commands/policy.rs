//! `turnhouse policy`.

use clap::{Args, Subcommand};
use turnhouse_home::Home;
use turnhouse_protocol::{
    ModelId,
    api::{Environment, PolicyExplain},
};

use crate::{connect, failure::Failure, ui::terminal};

#[derive(Subcommand)]
pub(crate) enum PolicyCommand {
    /// Say which line decides about a model, a host, an extension or a tool call; or list every line
    Explain(Question),
}

#[derive(Args)]
pub(crate) struct Question {
    /// The same as --model
    #[arg(value_name = "MODEL", conflicts_with = "model", value_parser = ModelId::or_alias)]
    subject: Option<ModelId>,
    /// A call to this model, at the address that it has in this shell
    #[arg(short, long, value_parser = ModelId::or_alias)]
    model: Option<ModelId>,
    /// A request to a provider at this URL
    #[arg(long, value_name = "URL")]
    destination: Option<String>,
    /// A command's or an extension's connection
    #[arg(long, value_name = "HOST[:PORT]")]
    host: Option<String>,
    #[arg(long, value_name = "ID")]
    extension: Option<String>,
    /// A call, such as 'shell(git push)'
    #[arg(long, value_name = "CALL")]
    tool: Option<String>,
}

pub(crate) async fn run(home: &Home, command: PolicyCommand, json: bool) -> Result<(), Failure> {
    let PolicyCommand::Explain(Question { subject, model, destination, host, extension, tool }) =
        command;
    let mut asked = PolicyExplain::default();
    asked.model = model.or(subject);
    let is_question = asked.model.is_some()
        || [&destination, &host, &extension, &tool].iter().any(|it| it.is_some());
    asked.destination = destination;
    asked.host = host;
    asked.extension = extension;
    asked.tool = tool;
    asked.env = Some(Environment::current());
    let explained = connect::client(home).await?.call(&asked).await?;
    if json {
        return Ok(terminal::json(&explained)?);
    }
    let heading = match (&explained.files[..], is_question, explained.allowed) {
        ([], ..) => format!(
            "there is no policy; an administrator writes one in {}",
            home.system_policy().display()
        ),
        (_, true, false) => "denied".into(),
        (_, true, true) if explained.lines.is_empty() => {
            "allowed: no line of the policy bears on it".into()
        }
        (_, true, true) => "allowed".into(),
        (files, false, _) => {
            format!(
                "in force: {}",
                Vec::from_iter(files.iter().map(|it| it.display().to_string())).join(", ")
            )
        }
    };
    terminal::line(heading)?;
    for line in explained.lines {
        terminal::line(format!("{}:{}: {}", line.file.display(), line.line, line.says))?;
    }
    Ok(())
}
