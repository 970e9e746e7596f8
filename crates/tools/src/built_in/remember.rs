use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::{
    Halt,
    tool::{Call, Outcome},
};
use turnhouse_gate::ToolPermit;
use turnhouse_protocol::extension::ToolOutput;

use crate::definition::{BuiltIn, ToolServices};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Remember {
    #[schemars(length(min = 1, max = 4000))]
    text: String,
}

impl BuiltIn for Remember {
    const NAME: &'static str = "remember";
    const DESCRIPTION: &'static str = "Save a fact about this workspace, for later sessions";
    const IS_REMEMBERED: bool = false;

    async fn run(
        self,
        _: ToolPermit,
        call: &Call<'_>,
        services: &ToolServices,
    ) -> Result<Outcome, Halt> {
        let workspace = call.turn.workspace.identity();
        services.store.remember(&workspace, "note", self.text).await?;
        Ok(Outcome::Answered(ToolOutput::new("Remembered.")))
    }
}
