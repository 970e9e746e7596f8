use turnhouse_home::Home;
use turnhouse_protocol::api::{Stage, Stages};

use crate::{cli::TaskArgs, failure::Failure};

pub(crate) async fn run(home: &Home, mut args: TaskArgs, json: bool) -> Result<(), Failure> {
    // With a model for each stage, none has to be picked.
    if args.plan_model.is_some()
        && args.review_model.is_some()
        && args.run.options.session.is_none()
    {
        args.run.options.model = args.run.options.model.or_else(|| args.work_model.clone());
    }
    let mut stages = Stages::default();
    (stages.plan.model, stages.work.model) = (args.plan_model, args.work_model);
    (stages.review.model, stages.max_revisions) = (args.review_model, args.max_revisions);
    if args.finalize_model.is_some() {
        stages.finalize.insert(Stage::default()).model = args.finalize_model;
    }
    super::run::run(home, args.run, Some(stages), json).await
}
