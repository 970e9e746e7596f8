//! A sidecar's tool as a parent: its `tools.*` requests, and the handles that it holds.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::{sync::SetOnce, time::timeout};
use tokio_util::sync::CancellationToken;
use turnhouse_gate::ToolPermit;
use turnhouse_home::text;
use turnhouse_host::{HostError, NestedRequest, Responder, ToolSlot};
use turnhouse_protocol::{
    Block, Content,
    extension::{
        Acknowledged, ListedTools, NestedResult, PolledTool, ReadResult, ResultPage, StartTool,
        StartedTool, ToolCall, ToolOutput,
    },
};

use super::{Child, Dispatch, NestedLimits, Parent, Terms, Unstarted, tree::Share};
use crate::{Halt, Journal, context::json_bytes, offer::Tool, turn::Turn};

const PAGE_TOOLS: usize = 64;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Unstarted(#[from] Unstarted),
    #[error("the limit of {0} handles is reached; wait for a call, or dispose of one")]
    Handles(usize),
    #[error("this call has no such handle")]
    NoHandle,
    #[error("this call has no result by reference under that handle")]
    NoReference,
    #[error("offset must be 0, or the `next` of a page")]
    Offset,
}

struct Handles<'a> {
    parent: &'a Parent<'a>,
    limits: &'a NestedLimits,
    /// The oldest first.
    calls: Mutex<Vec<Handle<'a>>>,
    /// These outlast their handles.
    references: Mutex<HashMap<String, Reference<'a>>>,
}

struct Handle<'a> {
    id: String,
    stop: CancellationToken,
    result: Arc<SetOnce<NestedResult>>,
    /// Its result has been given, so it makes way for a new call if need be.
    is_fetched: bool,
    _counted: Share<'a>,
}

struct Reference<'a> {
    text: String,
    images: Vec<Block>,
    _counted: Share<'a>,
}

impl<J: Journal> Turn<'_, J> {
    /// None if its time ran out.
    pub(in crate::dispatch) async fn run_in_sidecar(
        &self,
        on: &Dispatch<'_>,
        tool: &Tool,
        (mut slot, permit, params): (ToolSlot, ToolPermit, ToolCall),
        limit: Duration,
    ) -> Result<Option<Result<ToolOutput, HostError>>, Halt> {
        let (parent, limits) =
            (&self.as_parent(on, tool, Some(slot.held())), &{ self.engine.policy.load().nested });
        let handles =
            &Handles { parent, limits, calls: Mutex::default(), references: Mutex::default() };
        let mut requests = slot.nested_requests(limits.max_message_bytes);
        let children = stream::poll_fn(|context| requests.poll_recv(context))
            .for_each_concurrent(None, |(request, responder)| {
                self.serve(handles, request, responder)
            });
        let (mut stopped, process) = (pin!(slot.stopped()), slot.held());
        let call = slot.call(permit, params, self.progress_of(on));
        let result = self.with_children(parent, limit, call, children.boxed()).await;
        // A process that ignores a cancel is stopped once its other requests have ended, but one of
        // those may be an ancestor's, which is waiting for this.
        let patience = self.spec.budget.tool_timeout;
        if on.parent.is_some()
            && self.unless_stopped(timeout(patience, &mut stopped)).await?.is_err()
        {
            process.kill();
            self.unless_stopped(stopped).await?;
        }
        Ok(result?.map(|result| result.map(|output| handles.attached(output))))
    }

    async fn serve(&self, handles: &Handles<'_>, request: NestedRequest, responder: Responder) {
        let acknowledge = |()| Acknowledged::default();
        match request {
            NestedRequest::List(list) => {
                responder.answer(Ok::<_, Refusal>(handles.list(list.after.unwrap_or(0))))
            }
            NestedRequest::Start(start) => self.start(handles, start, responder).await,
            NestedRequest::Wait(wait) => responder.answer(handles.wait(&wait.handle).await),
            NestedRequest::Poll(poll) => responder.answer(handles.poll(&poll.handle)),
            NestedRequest::Cancel(cancel) => {
                let canceled = handles.with(&cancel.handle, |handle| handle.stop.cancel());
                responder.answer(canceled.map(acknowledge))
            }
            NestedRequest::Dispose(dispose) => {
                handles.dispose(&dispose.handle);
                responder.answer(Ok::<_, Refusal>(Acknowledged::default()))
            }
            NestedRequest::Read(read) => responder.answer(handles.read(&read)),
            NestedRequest::Release(release) => {
                responder.answer(handles.take(&release.handle).map(drop).map(acknowledge))
            }
        }
    }

    /// Answers with the handle, and then runs the call.
    async fn start(&self, handles: &Handles<'_>, start: StartTool, responder: Responder) {
        let StartTool { name, input, timeout_ms, by_reference, .. } = start;
        let Handles { parent, limits, .. } = handles;
        let (child, result) = match handles.open(|| self.line_up(parent, name, input)) {
            Ok(opened) => opened,
            Err(refusal) => return responder.answer(Err::<(), _>(refusal)),
        };
        let id = child.call.id.clone();
        responder.answer(Ok::<_, Refusal>(StartedTool::new(&id)));
        let terms = Terms {
            timeout_ms,
            counts_the_queue: true,
            max_bytes: if by_reference {
                limits.max_reference_bytes
            } else {
                limits.max_message_bytes
            },
        };
        let report = |output| drop(result.set(handles.result(id, output, by_reference)));
        self.run_child(parent, child, terms, report).await;
    }
}

impl<'a> Handles<'a> {
    fn list(&self, after: usize) -> ListedTools {
        let offered = self.parent.on.round.offer.tools();
        let (mut page, mut bytes) = (ListedTools::default(), 0);
        for tool in offered.filter(|tool| !self.parent.is_within(tool)).skip(after) {
            bytes += json_bytes(&tool.spec);
            let is_full = page.tools.len() == PAGE_TOOLS || bytes > self.limits.max_message_bytes;
            if is_full && !page.tools.is_empty() {
                page.next = Some(after + page.tools.len());
                break;
            }
            page.tools.push(tool.spec.clone());
        }
        page
    }

    fn open(
        &self,
        line_up: impl FnOnce() -> Result<Child<'a>, Unstarted>,
    ) -> Result<(Child<'a>, Arc<SetOnce<NestedResult>>), Refusal> {
        let (mut calls, limit) = (self.calls.lock(), self.limits.max_handles);
        let take = || self.parent.on.tree.handles.take(1, limit);
        let counted = take().or_else(|| {
            let fetched = calls.iter().position(|handle| handle.is_fetched)?;
            calls.remove(fetched);
            take()
        });
        let _counted = counted.ok_or(Refusal::Handles(limit))?;
        let (child, result) = (line_up()?, Arc::default());
        let (id, stop) = (child.call.id.clone(), child.stop.clone());
        calls.push(Handle { id, stop, result: Arc::clone(&result), is_fetched: false, _counted });
        Ok((child, result))
    }

    /// What the sidecar is sent. An error is never kept from it.
    fn result(&self, id: String, mut output: ToolOutput, by_reference: bool) -> NestedResult {
        let (mut result, limits) = (NestedResult::default(), self.limits);
        output.display = None;
        if output.is_error {
            let left_out = |bytes| format!("{bytes} bytes are left out.");
            // Escapes may make it longer as JSON.
            let limit = limits.max_message_bytes / 8;
            output.content = text::abridged(&output.content.text(), limit, left_out).into();
        } else if by_reference {
            let content = std::mem::take(&mut output.content);
            let text = content.text();
            let mut images = content.into_blocks();
            images.retain(|block| block.as_text().is_none());
            let bytes = text.len() + images.iter().map(json_bytes).sum::<usize>();
            match self.parent.on.tree.reference_bytes.take(bytes, limits.max_reference_bytes) {
                Some(_counted) => {
                    result.reference_bytes = Some(text.len());
                    self.references.lock().insert(id, Reference { text, images, _counted });
                }
                None => {
                    output = ToolOutput::error(format!(
                        "The call ran, but results by reference may hold only {} bytes in all; release one.",
                        limits.max_reference_bytes
                    ))
                }
            }
        } else if json_bytes(&output) > limits.max_message_bytes {
            output = ToolOutput::error(format!(
                "The call ran, but its result is larger than a message's {} bytes; ask for it by_reference.",
                limits.max_message_bytes
            ));
        }
        result.output = output;
        result
    }

    async fn wait(&self, id: &str) -> Result<NestedResult, Refusal> {
        let result = self.with(id, |handle| handle.result.clone())?.wait().await.clone();
        // It may have been disposed of meanwhile.
        let _ = self.with(id, |handle| handle.is_fetched = true);
        Ok(result)
    }

    fn poll(&self, id: &str) -> Result<PolledTool, Refusal> {
        self.with(id, |handle| {
            let mut polled = PolledTool::default();
            polled.result = handle.result.get().cloned();
            (polled.done, handle.is_fetched) = (polled.result.is_some(), polled.result.is_some());
            polled
        })
    }

    /// One that has already made way is no error.
    fn dispose(&self, id: &str) {
        let _ = self.with(id, |handle| handle.stop.cancel());
        self.calls.lock().retain(|handle| handle.id != id);
    }

    fn read(&self, request: &ReadResult) -> Result<ResultPage, Refusal> {
        let references = self.references.lock();
        let whole = &references.get(&request.handle).ok_or(Refusal::NoReference)?.text;
        let rest = whole.get(request.offset..).ok_or(Refusal::Offset)?;
        // A byte may take six as JSON.
        let limit = request.limit.unwrap_or(usize::MAX).min(self.limits.max_message_bytes / 8);
        let mut page = ResultPage::default();
        page.text = text::cut(rest, limit.max(char::MAX.len_utf8())).to_owned();
        page.next = Some(request.offset + page.text.len()).filter(|next| *next < whole.len());
        Ok(page)
    }

    fn take(&self, id: &str) -> Result<Reference<'a>, Refusal> {
        self.references.lock().remove(id).ok_or(Refusal::NoReference)
    }

    fn attached(&self, mut output: ToolOutput) -> ToolOutput {
        if output.attach.is_empty() {
            return output;
        }
        let mut blocks = std::mem::take(&mut output.content).into_blocks();
        for id in std::mem::take(&mut output.attach) {
            let Ok(Reference { text, images, .. }) = self.take(&id) else {
                return ToolOutput::error(
                    "The call ran, but it attached a result that it does not hold.",
                );
            };
            blocks.extend([Block::text(text)].into_iter().chain(images));
        }
        blocks.retain(|block| block.as_text() != Some(""));
        let content = Content::from(blocks);
        output.content = crate::dispatch::output::with_text(&content, content.text_joined("\n"));
        output
    }

    fn with<T>(&self, id: &str, act: impl FnOnce(&mut Handle<'a>) -> T) -> Result<T, Refusal> {
        self.calls
            .lock()
            .iter_mut()
            .find(|handle| handle.id == id)
            .map(act)
            .ok_or(Refusal::NoHandle)
    }
}
