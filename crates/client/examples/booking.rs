//! Streams a turn whose tool needs approval, and then asks for typed output.
//!
//! Usage: booking SOCKET PROMPT. The tool books whatever line it reads from stdin.

use std::{error::Error, io};

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_client::{
    Agent, Client, Tool,
    protocol::{
        EventKind,
        api::{Decision, TurnStart},
    },
};

#[derive(Deserialize, JsonSchema)]
struct Stay {
    nights: u32,
}

async fn book(stay: Stay) -> io::Result<String> {
    println!("[which room, for {} nights?]", stay.nights);
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?;
    line.ok_or(io::ErrorKind::UnexpectedEof)?
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let Ok([_, socket, prompt]) = <[_; 3]>::try_from(Vec::from_iter(std::env::args())) else {
        return Err("usage: booking SOCKET PROMPT".into());
    };
    let agent = Agent::new(Client::connect_to(socket).await?)
        .tool(Tool::new("book", "Books a room.", book))
        .on_approval(
            async |asked| if asked.name == "book" { Decision::Allow } else { Decision::Deny },
        );
    let session = agent.session(Default::default()).await?;
    let mut turn = session.start(TurnStart::new(session.id(), prompt)).await?;
    while let Some(event) = turn.next().await? {
        if let EventKind::TextDelta { text, .. } = event.kind {
            println!("{text}");
        }
    }
    let id = turn.id().to_owned();
    turn.result().await?;
    println!("[again: {}]", session.join(id).await?.result().await?.text);
    println!("[{} nights]", session.run_for::<Stay>("How long do I stay?").await?.nights);
    Ok(())
}
