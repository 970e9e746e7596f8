//! When a server rejects a request: finding the tool or the attachment that it objects to, and going
//! on without that one.

mod exclusions;
mod search;

use std::{collections::HashSet, ops::Range};

use turnhouse_host::Route;
use turnhouse_protocol::{
    Block, BlockKind, Message, Role,
    extension::{Blame, ErrorKind, ToolSpec},
};

pub use self::exclusions::Rejections;
pub(crate) use self::exclusions::{Exclusion, Exclusions, fingerprint};
use self::search::{Finding, search};
use crate::{
    Halt, Journal, Model, attachments,
    offer::{Kind, Offer, Tool},
    retry::Failure,
    turn::Turn,
};

const MAX_REPAIRS: u32 = 16;
/// A shorter history overflows no server, so it is not summarised on a guess.
const LONG_HISTORY_TOKENS: u64 = 2000;
const PROBE_PROMPT: &str = "Reply with OK.";
/// The least that the Responses API takes.
const PROBE_MAX_TOKENS: u64 = 16;

/// What has been tried for one call.
#[derive(Default)]
pub(crate) struct Repairs {
    count: u32,
    /// The attachment that was left out untested, as the only suspect.
    guess: Option<u64>,
    attachments_are_cleared: bool,
    has_shrunk: bool,
}

impl<J: Journal> Turn<'_, J> {
    /// What the model's server has rejected, in this turn or lately.
    pub(crate) fn exclusions_of(&self, model: &Model) -> Exclusions {
        let mut all = self.engine.rejections.of(model);
        all.extend(&self.exclusions.lock());
        all
    }

    /// Gives whether the next request differs, so that it is worth sending.
    pub(crate) async fn repair(
        &self,
        rejection: &Failure,
        repairs: &mut Repairs,
    ) -> Result<bool, Halt> {
        repairs.count += 1;
        if repairs.count > MAX_REPAIRS {
            return Ok(false);
        }
        // Boxed, since this is rare and would otherwise add to the size of every turn.
        match Box::pin(self.try_to_repair(rejection, repairs)).await {
            // A probe failed for some other reason, so the rejection stands.
            Err(failure) if failure.of_provider().or(failure.refusal()).is_some() => Ok(false),
            repaired => repaired.map_err(|failure| failure.halt),
        }
    }

    async fn try_to_repair(
        &self,
        rejection: &Failure,
        repairs: &mut Repairs,
    ) -> Result<bool, Failure> {
        if rejection.blame() == Some(&Blame::Settings) {
            return Ok(false);
        }
        let route = self.route(self.model()).await?;
        let offer = self.unless_stopped(self.offer(self.model(), &route)).await?;
        // Every server takes the built-in tools' schemas, but a stranger's may be anything.
        let has_strangers = offer.shown_tools().any(|tool| matches!(tool.kind, Kind::Extension(_)));
        let suspects_tools = rejection.blame().is_some() || has_strangers;
        if suspects_tools && self.exclude_tool(rejection, &offer).await? {
            return Ok(true);
        }

        if let Some(innocent) = repairs.guess.take() {
            self.exclusions.lock().attachments.acquit(innocent);
            repairs.attachments_are_cleared = true;
        }
        let (of_prompt, suspects) = self.attachments_sent(&route);
        if !repairs.attachments_are_cleared
            && self.exclude_attachment(&of_prompt, &suspects, repairs).await?
        {
            return Ok(true);
        }

        // It may be an overflow in words that are not known. A summary is for good, so first make
        // sure that the same request passes without its history.
        let is_long = {
            let history = self.history.lock();
            (history.size() - history.prompt_size()).tokens >= LONG_HISTORY_TOKENS
        };
        if !is_long || std::mem::replace(&mut repairs.has_shrunk, true) {
            return Ok(false);
        }
        let tools: Vec<_> = offer.shown_tools().map(Tool::for_provider).collect();
        Ok(self.accepts(&tools, &of_prompt).await? && self.shrink().await?)
    }

    /// After an overflow. A PDF's pages count as images too, so its text alone may fit.
    pub(crate) async fn send_pdfs_as_text(&self) -> bool {
        let Ok(route) = self.route(self.model()).await else { return false };
        let (_, sent) = self.attachments_sent(&route);
        let pdfs = sent.iter().filter(|block| matches!(block.kind, BlockKind::Document(_)));
        let pdfs: Vec<_> = pdfs.map(attachments::identity).collect();
        let excluded = &mut self.exclusions.lock().attachments;
        excluded.suspect(&pdfs);
        !pdfs.is_empty()
    }

    async fn exclude_tool(&self, rejection: &Failure, offer: &Offer) -> Result<bool, Failure> {
        let tools: Vec<_> = offer.shown_tools().collect();
        let named = tools.iter().position(
            |tool| matches!(rejection.blame(), Some(Blame::Tool(name)) if *name == tool.spec.name),
        );
        let specs: Vec<_> = tools.iter().map(|tool| tool.for_provider()).collect();
        let accepts = |part: Range<usize>| self.accepts(&specs[part], &[]);
        let finding = match named {
            Some(at) => Finding::Culprit(at),
            None => search(specs.len(), accepts).await?,
        };
        // A server that rejects a built-in tool is likely to be mended, and then gets it at once.
        let finding = match finding {
            Finding::Culprit(at) if !matches!(tools[at].kind, Kind::Extension(_)) => {
                Finding::Suspect(at)
            }
            other => other,
        };
        Ok(self.exclusions.lock().tools.add(finding, |at| tools[at].identity()))
    }

    async fn exclude_attachment(
        &self,
        of_prompt: &[Block],
        suspects: &[Block],
        repairs: &mut Repairs,
    ) -> Result<bool, Failure> {
        // With the prompt's, since a limit is on all of them together.
        let accepts = |part: Range<usize>| async {
            self.accepts(&[], &[of_prompt, &suspects[part]].concat()).await
        };
        let finding = match suspects {
            [only] => {
                repairs.guess = Some(attachments::identity(only));
                Finding::Suspect(0)
            }
            _ => match search(suspects.len(), accepts).await? {
                Finding::Limit(most) => Finding::Limit(of_prompt.len() + most),
                other => other,
            },
        };
        let identity = |at: usize| attachments::identity(&suspects[at]);
        Ok(self.exclusions.lock().attachments.add(finding, identity))
    }

    /// The images of the turn's prompt, without which it would be another question; and then the
    /// other attachments that the request had, newest first.
    fn attachments_sent(&self, route: &Route) -> (Vec<Block>, Vec<Block>) {
        let model = self.model();
        let (mut messages, prompt) = {
            let history = self.history.lock();
            (history.for_model(Some(&model.id)), history.prompt())
        };
        let rejected = self.exclusions_of(model).attachments;
        attachments::Filter::new(&model.id, route, &rejected).apply(&mut messages);
        let of_prompt = prompt.iter().flat_map(|prompt| attachments::of(&prompt.content));
        let essential: HashSet<_> = of_prompt
            .filter(|block| matches!(block.kind, BlockKind::Image { .. }))
            .map(attachments::identity)
            .collect();
        let sent = messages.iter().flat_map(|message| attachments::of(&message.content));
        sent.rev().cloned().partition(|block| essential.contains(&attachments::identity(block)))
    }

    /// Probes the server with the turn's settings, these tools and attachments, and no history.
    async fn accepts(&self, tools: &[ToolSpec], attachments: &[Block]) -> Result<bool, Failure> {
        let model = self.model();
        let mut request = self.request(model, &self.route(model).await?)?;
        let content = [attachments, &[Block::text(PROBE_PROMPT)]].concat();
        request.messages.push(Message::new(Role::User, content).into());
        request.max_tokens.get_or_insert(PROBE_MAX_TOKENS);
        match self.ask_aside(model, request, tools).await {
            Ok(answer) => Ok(self.discard(model, answer).await.map(|()| true)?),
            Err(failure) if failure.is(ErrorKind::InvalidRequest) => Ok(false),
            Err(failure) => Err(failure),
        }
    }
}
