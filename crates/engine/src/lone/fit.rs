//! Fits a caller's controls to what its model's provider knows of them.

use turnhouse_gate::audit::Loss;
use turnhouse_protocol::{
    Controls,
    extension::{ProviderRequest, ToolSpec},
};

use crate::model::Route;

/// The efforts that callers know, from least to most.
const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// Takes out what the provider would not understand, and adds that to `losses`, which has what the
/// messages have lost.
pub(super) fn controls(
    request: &mut ProviderRequest,
    tools: &mut Vec<ToolSpec>,
    route: &Route,
    losses: &mut Vec<Loss>,
) {
    // An original would bring back what the model cannot take.
    let is_unfit = !losses.is_empty();
    request.original.take_if(|original| is_unfit || !route.wire_apis.contains(&original.api));
    let Some(controls) = &mut request.controls else { return };
    if let Some(effort) = &mut request.effort {
        take_nearest(effort, &route.spec.effort_levels);
    }
    if !route.takes_tools() {
        controls.tool_choice = None;
        controls.parallel_tool_calls = None;
        controls.strict = Default::default();
    }
    if route.wire_apis.is_empty() && controls.untranslatable.is_none() {
        controls.imitate_tool_choice(tools, &mut request.system_prompt);
        // Every provider is sent the schema, and every model is told of the format.
        controls.response_format.take_if(|format| !format.strict);
        let lost = request.controls.take().map(|controls| Controls::into_losses(*controls));
        Loss::add_fields(losses, &lost.unwrap_or_default());
    }
}

/// A caller names the efforts of the API that it was written for, which this model may not have.
fn take_nearest(effort: &mut String, levels: &[String]) {
    let rank = |effort: &str| EFFORTS.iter().position(|known| *known == effort);
    let Some(wanted) = rank(effort) else { return };
    let ranked = levels.iter().rev().filter_map(|level| Some((level, rank(level)?)));
    if let Some((level, _)) = ranked.min_by_key(|(_, rank)| rank.abs_diff(wanted)) {
        effort.clone_from(level);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_effort_becomes_the_nearest_that_the_model_has() {
        let levels = ["none", "low", "medium", "high"].map(String::from);
        for (asked, sent) in [("minimal", "low"), ("max", "high"), ("none", "none"), ("x", "x")] {
            let mut effort = asked.to_owned();
            take_nearest(&mut effort, &levels);
            assert_eq!(effort, sent);
        }
    }
}
