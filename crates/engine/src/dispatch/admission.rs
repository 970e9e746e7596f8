//! Whether a call names a tool that its caller may use.

use turnhouse_home::text;
use turnhouse_protocol::InputFault;

use super::Dispatch;
use crate::{Journal, offer::Tool, turn::Turn};

/// What is wrong with a call as the model wrote it.
#[derive(Clone, Copy)]
pub(super) enum Flaw {
    RepeatedId,
    Input(InputFault),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("This call did not run: an earlier one had its id.")]
    RepeatedId,
    #[error("There is no tool named {name}. {}", hint(nearest.as_deref()))]
    NotOffered { name: String, nearest: Option<String> },
    #[error(
        "This call did not run: the reply reached its token limit before the input was complete. \
         Make the call again with a shorter input."
    )]
    Cut,
    #[error("This call did not run: its input is not a valid JSON object. Make the call again.")]
    Malformed,
    #[error("This call did not run: a tool cannot call itself, or a tool that called it.")]
    Recursive,
    #[error("This call did not run: calls may be nested only {0} deep.")]
    TooDeep(usize),
}

impl Refusal {
    /// For the audit log.
    pub(super) fn code(&self) -> &'static str {
        match self {
            Self::RepeatedId => "repeated_id",
            Self::NotOffered { .. } => "not_offered",
            Self::Cut | Self::Malformed => "schema",
            Self::Recursive => "recursion",
            Self::TooDeep(_) => "depth",
        }
    }
}

impl<J: Journal> Turn<'_, J> {
    pub(super) fn admit<'a>(
        &self,
        on: &Dispatch<'a>,
        flaw: Option<Flaw>,
    ) -> Result<&'a Tool, Refusal> {
        let (offer, name) = (on.round.offer, &on.call.name);
        let max_depth = self.engine.policy.load().nested.max_depth;
        match (flaw, offer.find(name)) {
            (Some(Flaw::RepeatedId), _) => Err(Refusal::RepeatedId),
            (_, None) => {
                let nearest =
                    text::nearest(name, offer.tools().map(|tool| tool.spec.name.as_str()));
                Err(Refusal::NotOffered { name: name.clone(), nearest: nearest.map(str::to_owned) })
            }
            (Some(Flaw::Input(InputFault::Cut)), _) => Err(Refusal::Cut),
            (Some(Flaw::Input(_)), _) => Err(Refusal::Malformed),
            (_, Some(tool)) if on.parent.is_some_and(|parent| parent.is_within(tool)) => {
                Err(Refusal::Recursive)
            }
            _ if on.ticket.depth() > max_depth => Err(Refusal::TooDeep(max_depth)),
            (None, Some(tool)) => Ok(tool),
        }
    }
}

fn hint(nearest: Option<&str>) -> String {
    nearest.map_or("No tools are on offer.".into(), |nearest| format!("The nearest is {nearest}."))
}
