//! When a server rejects a request: finding the part that it objects to, with small requests that
//! each have only some of the suspects.

use std::ops::Range;

use turnhouse_protocol::{
    Block, Message, Role,
    extension::{Blame, ErrorKind, ProviderRequest, ToolSpec},
};

use super::{
    attachments::{self, Sent},
    exclusions::Exclusion,
    offer::{self, Offer},
    search::{Finding, search},
};
use crate::{
    model::{Failure, ModelCaller},
    size::Size,
    tool::Registered,
};

const MAX_REPAIRS: u32 = 16;
/// A shorter history overflows no server, so it is not summarised on a guess.
const LONG_HISTORY_TOKENS: u64 = 2000;
const PROBE_PROMPT: &str = "Reply with OK.";
/// The least that the Responses API takes.
const PROBE_MAX_TOKENS: u64 = 16;

pub(super) enum Diagnosis {
    /// A tool or an attachment was at fault, and is left out from now on.
    Excluded,
    HistoryTooLong,
    Unknown,
}

/// The repairs that have been tried for one call.
#[derive(Default)]
pub(crate) struct Repairs {
    count: u32,
    /// The attachment that was left out untested, as the only suspect.
    guess: Option<u64>,
    attachments_are_cleared: bool,
    has_blamed_history: bool,
}

impl Repairs {
    pub(super) fn may_try_another(&mut self) -> bool {
        self.count += 1;
        self.count <= MAX_REPAIRS
    }

    /// The request was rejected again, so an attachment that was left out on a guess goes back in.
    pub(super) fn withdraw_guess(&mut self, excluded: &mut Exclusion) {
        if let Some(innocent) = self.guess.take() {
            excluded.acquit(innocent);
            self.attachments_are_cleared = true;
        }
    }
}

pub(super) struct Prober<'a> {
    pub(super) caller: &'a ModelCaller<'a>,
    /// A request with the turn's settings, and no messages or tools.
    pub(super) blank: ProviderRequest,
}

impl Prober<'_> {
    /// Gives whether it added to `excluded`.
    pub(super) async fn exclude_tool(
        &self,
        rejection: &Failure,
        offer: &Offer,
        excluded: &mut Exclusion,
    ) -> Result<bool, Failure> {
        let tools: Vec<_> = offer.shown().collect();
        let is_built_in = |tool: &Registered| tool.definition.extension.is_none();
        // Every server takes the built-in tools' schemas, but an extension's may be anything.
        if rejection.blame().is_none() && tools.iter().copied().all(is_built_in) {
            return Ok(false);
        }
        let named = match rejection.blame() {
            Some(Blame::Tool(name)) => tools.iter().position(|tool| tool.spec().name == *name),
            _ => None,
        };
        let specs: Vec<_> = tools.iter().map(|tool| tool.for_provider()).collect();
        let finding = match named {
            Some(at) => Finding::Culprit(at),
            None => search(specs.len(), |part| self.accepts(&specs[part], &[])).await?,
        };
        // A server that rejects a built-in tool is likely to be mended, and then gets it at once.
        let finding = match finding {
            Finding::Culprit(at) if is_built_in(tools[at]) => Finding::Suspect(at),
            other => other,
        };
        Ok(excluded.add(finding, |at| offer::identity(tools[at])))
    }

    /// Gives whether it added to `excluded`.
    pub(super) async fn exclude_attachment(
        &self,
        Sent { essential, optional }: &Sent,
        repairs: &mut Repairs,
        excluded: &mut Exclusion,
    ) -> Result<bool, Failure> {
        if repairs.attachments_are_cleared {
            return Ok(false);
        }
        // With the essential ones, since a limit is on all of them together.
        let accepts = |part: Range<usize>| async {
            self.accepts(&[], &[essential, &optional[part]].concat()).await
        };
        let finding = if let [only] = &optional[..] {
            repairs.guess = Some(attachments::identity(only));
            Finding::Suspect(0)
        } else {
            match search(optional.len(), accepts).await? {
                Finding::Limit(most) => Finding::Limit(essential.len() + most),
                other => other,
            }
        };
        Ok(excluded.add(finding, |at| attachments::identity(&optional[at])))
    }

    /// The rejection may be an overflow, in words that are not known. A summary cannot be undone, so
    /// this first makes sure that the same request passes without its history.
    pub(super) async fn blame_history(
        &self,
        history: Size,
        offer: &Offer,
        sent: &Sent,
        repairs: &mut Repairs,
    ) -> Result<Diagnosis, Failure> {
        if history.tokens < LONG_HISTORY_TOKENS || repairs.has_blamed_history {
            return Ok(Diagnosis::Unknown);
        }
        repairs.has_blamed_history = true;
        let tools: Vec<_> = offer.shown().map(Registered::for_provider).collect();
        let passes = self.accepts(&tools, &sent.essential).await?;
        Ok(if passes { Diagnosis::HistoryTooLong } else { Diagnosis::Unknown })
    }

    /// Whether the server takes these tools and attachments.
    async fn accepts(&self, tools: &[ToolSpec], attachments: &[Block]) -> Result<bool, Failure> {
        let mut request = self.blank.clone();
        let content = [attachments, &[Block::text(PROBE_PROMPT)]].concat();
        request.messages.push(Message::new(Role::User, content).into());
        request.max_tokens.get_or_insert(PROBE_MAX_TOKENS);
        match self.caller.ask_aside(&request, tools).await {
            Ok(answer) => {
                self.caller.discard(answer)?;
                Ok(true)
            }
            Err(failure) if failure.is(ErrorKind::InvalidRequest) => Ok(false),
            Err(failure) => Err(failure),
        }
    }
}
