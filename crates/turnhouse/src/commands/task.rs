//! `turnhouse task`: one turn that is planned, worked on and reviewed in stages.

use clap::Args;
use turnhouse_home::Home;
use turnhouse_protocol::{
    ModelId,
    api::{Stage, Stages},
};

use super::run::{self, RunArgs};
use crate::failure::Failure;

#[derive(Args)]
pub(crate) struct TaskArgs {
    /// The model that plans; by default, that of -m
    #[arg(long, value_name = "MODEL", value_parser = ModelId::or_alias)]
    plan_model: Option<ModelId>,
    /// The model that does the work
    #[arg(long, value_name = "MODEL", value_parser = ModelId::or_alias)]
    work_model: Option<ModelId>,
    /// The model that reviews it
    #[arg(long, value_name = "MODEL", value_parser = ModelId::or_alias)]
    review_model: Option<ModelId>,
    /// Have this model write the final answer, in place of the report that was approved
    #[arg(long, value_name = "MODEL", value_parser = ModelId::or_alias)]
    finalize_model: Option<ModelId>,
    /// How often the review may send the work back; by default, twice
    #[arg(long, value_name = "N")]
    max_revisions: Option<u8>,
    #[command(flatten)]
    run: RunArgs,
}

pub(crate) async fn run(home: &Home, mut args: TaskArgs, json: bool) -> Result<(), Failure> {
    // With a model for each stage, none has to be picked.
    let options = &mut args.run.options;
    let other_stages_have_models = args.plan_model.is_some() && args.review_model.is_some();
    if other_stages_have_models
        && options.session.is_none()
        && !options.resume
        && options.model.is_none()
    {
        options.model = args.work_model.clone();
    }
    let mut stages = Stages::default();
    stages.confirm_plan = std::mem::take(&mut options.plan);
    stages.plan.model = args.plan_model;
    stages.work.model = args.work_model;
    stages.review.model = args.review_model;
    stages.max_revisions = args.max_revisions;
    if args.finalize_model.is_some() {
        stages.finalize.insert(Stage::default()).model = args.finalize_model;
    }
    run::run(home, args.run, Some(stages), json).await
}
