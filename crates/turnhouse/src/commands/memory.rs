use clap::Subcommand;
use turnhouse_client::Client;
use turnhouse_home::Home;
use turnhouse_protocol::api::{Memories, MemoryDelete, MemoryList};

use crate::{connect, failure::Failure, ui::terminal};

#[derive(Subcommand)]
pub(crate) enum MemoryCommand {
    /// List the current folder's memories
    List {
        /// Those of every workspace
        #[arg(long)]
        everywhere: bool,
    },
    /// Delete memories by their ids
    Delete {
        #[arg(required_unless_present = "all")]
        ids: Vec<u64>,
        /// All of the current folder's
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
}

pub(crate) async fn run(home: &Home, command: MemoryCommand, json: bool) -> Result<(), Failure> {
    let client = &connect::client(home).await?;
    match command {
        MemoryCommand::List { everywhere } if json => {
            Ok(terminal::json(&list(client, everywhere).await?)?)
        }
        MemoryCommand::List { everywhere } => {
            let rows = list(client, everywhere).await?.memories.into_iter().map(|memory| {
                let place = if everywhere {
                    format!("{}: ", memory.workspace.display())
                } else {
                    String::new()
                };
                [memory.id.to_string(), memory.created_at, memory.kind, place + &memory.text]
            });
            Ok(terminal::table(["ID", "CREATED", "KIND", "TEXT"], rows)?)
        }
        MemoryCommand::Delete { ids, all } => {
            let mut request = MemoryDelete::default();
            request.ids = if all {
                list(client, false).await?.memories.iter().map(|memory| memory.id).collect()
            } else {
                ids
            };
            let result = client.call(&request).await?;
            if result.deleted == 0 && !all {
                return Err(Failure::Usage(
                    "no memory has that id; `turnhouse memory list` shows them".into(),
                ));
            }
            Ok(terminal::report(json, &result, format!("deleted {}", result.deleted))?)
        }
    }
}

async fn list(client: &Client, everywhere: bool) -> Result<Memories, Failure> {
    let mut request = MemoryList::default();
    request.cwd = (!everywhere).then(std::env::current_dir).transpose()?;
    let mut all = Memories::default();
    loop {
        let page = client.call(&request).await?;
        all.memories.extend(page.memories);
        request.after = page.next;
        if request.after.is_none() {
            return Ok(all);
        }
    }
}
