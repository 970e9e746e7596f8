use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::{
    Halt,
    tool::{Call, Outcome},
};
use turnhouse_gate::ToolPermit;
use turnhouse_home::text;
use turnhouse_protocol::{api::Memory, extension::ToolOutput};

use crate::definition::{BuiltIn, ToolServices};

const MAX_RECALLED: usize = 10;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Recall {
    #[schemars(length(min = 1, max = 4000))]
    query: String,
}

impl BuiltIn for Recall {
    const NAME: &'static str = "recall";
    const DESCRIPTION: &'static str = "Look up what was saved with `remember`. It reads no files";
    const IS_READ_ONLY: bool = true;
    const IS_REMEMBERED: bool = false;

    async fn run(
        self,
        _: ToolPermit,
        call: &Call<'_>,
        services: &ToolServices,
    ) -> Result<Outcome, Halt> {
        let workspace = call.turn.workspace.identity();
        let found = services.store.recall(&workspace, &self.query, MAX_RECALLED).await?;
        let lines: Vec<_> = found.iter().map(line).collect();
        let text = if lines.is_empty() { "Nothing matches.".to_owned() } else { lines.join("\n") };
        Ok(Outcome::Answered(ToolOutput::new(text)))
    }
}

fn line(memory: &Memory) -> String {
    let date = text::cut(&memory.created_at, "YYYY-MM-DD".len());
    format!("[{}, {date}] {}", memory.kind, memory.text)
}
