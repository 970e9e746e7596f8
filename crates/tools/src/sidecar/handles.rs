//! A sidecar's tool as a parent: its `tools.*` requests, and the handles that it holds.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use turnhouse_engine::{
    json_bytes,
    tool::{self, Call, NestedCall, NestedLimits, NotStarted, Share, with_text},
};
use turnhouse_home::text;
use turnhouse_host::{NestedRequest, Responder};
use turnhouse_protocol::{
    Block, Content,
    extension::{
        Acknowledged, ListedTools, NestedResult, PolledTool, ReadResult, ResultPage, StartTool,
        StartedTool, ToolOutput,
    },
};

const PAGE_TOOLS: usize = 64;
const MAX_QUESTION_BYTES: usize = 32 * 1024;

#[derive(Debug, thiserror::Error)]
enum HandleError {
    #[error(transparent)]
    NotStarted(#[from] NotStarted),
    #[error("the limit of {0} handles is reached; wait for a call, or dispose of one")]
    Handles(usize),
    #[error("this call has no such handle")]
    NoHandle,
    #[error("this call has no result by reference under that handle")]
    NoReference,
    #[error("offset must be 0, or the `next` of a page")]
    Offset,
    #[error("a question may have 32 KiB")]
    LongQuestion,
}

/// The nested calls that one call of a sidecar's tool has started, and the results that it keeps.
pub(super) struct Handles<'a> {
    parent: &'a Call<'a>,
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

/// A result that stays here, for the sidecar to read in pages or to attach to its own.
struct Reference<'a> {
    text: String,
    images: Vec<Block>,
    _counted: Share<'a>,
}

impl<'a> Handles<'a> {
    pub(super) fn new(parent: &'a Call<'a>) -> Self {
        let limits = &parent.tree.limits;
        Self { parent, limits, calls: Mutex::default(), references: Mutex::default() }
    }

    /// Answers one request. For `tools.start` it returns only when the call has ended. `ended` withdraws
    /// a question.
    pub(super) async fn serve(
        &self,
        request: NestedRequest,
        responder: Responder,
        ended: &CancellationToken,
    ) {
        let acknowledge = |()| Acknowledged::default();
        match request {
            NestedRequest::List(list) => {
                responder.answer(Ok::<_, HandleError>(self.list(list.after.unwrap_or(0))));
            }
            NestedRequest::Start(start) => self.start(start, responder).await,
            NestedRequest::Wait(wait) => responder.answer(self.wait(&wait.handle).await),
            NestedRequest::Poll(poll) => responder.answer(self.poll(&poll.handle)),
            NestedRequest::Cancel(cancel) => {
                let canceled = self.with(&cancel.handle, |handle| handle.stop.cancel());
                responder.answer(canceled.map(acknowledge));
            }
            NestedRequest::Dispose(dispose) => {
                self.dispose(&dispose.handle);
                responder.answer(Ok::<_, HandleError>(Acknowledged::default()));
            }
            NestedRequest::Ask(question) if json_bytes(&question) > MAX_QUESTION_BYTES => {
                responder.answer(Err::<(), _>(HandleError::LongQuestion));
            }
            NestedRequest::Ask(question) => {
                // If the turn is halting, the call itself finds that out.
                let asked = self.parent.petitioner.ask(question, Box::pin(ended.cancelled())).await;
                responder.answer(Ok::<_, HandleError>(asked.unwrap_or_default()));
            }
            NestedRequest::Read(read) => responder.answer(self.read(&read)),
            NestedRequest::Release(release) => {
                responder.answer(self.take(&release.handle).map(drop).map(acknowledge));
            }
        }
    }

    /// Answers with the handle, and then runs the call.
    async fn start(&self, start: StartTool, responder: Responder) {
        let StartTool { name, input, timeout_ms, by_reference, .. } = start;
        let max_output_bytes = match by_reference {
            true => self.limits.max_reference_bytes,
            false => self.limits.max_message_bytes,
        };
        let request =
            tool::NestedStart { name, input, timeout_ms, counts_the_queue: true, max_output_bytes };
        let (nested, result) = match self.open(request) {
            Ok(opened) => opened,
            Err(error) => return responder.answer(Err::<(), _>(error)),
        };
        let id = nested.id.to_string();
        responder.answer(Ok::<_, HandleError>(StartedTool::new(&id)));
        nested.run(|output| drop(result.set(self.result(id, output, by_reference)))).await;
    }

    fn list(&self, after: usize) -> ListedTools {
        let mut page = ListedTools::default();
        let mut bytes = 0;
        for tool in self.parent.nesting.callable().into_iter().skip(after) {
            bytes += json_bytes(tool);
            let is_full = page.tools.len() == PAGE_TOOLS || bytes > self.limits.max_message_bytes;
            if is_full && !page.tools.is_empty() {
                page.next = Some(after + page.tools.len());
                break;
            }
            page.tools.push(tool.clone());
        }
        page
    }

    /// Gives the call a handle, and where its result is to be put.
    fn open(
        &self,
        request: tool::NestedStart,
    ) -> Result<(NestedCall<'a>, Arc<SetOnce<NestedResult>>), HandleError> {
        let mut calls = self.calls.lock();
        let counted = self.parent.tree.take_handle().or_else(|| {
            let fetched = calls.iter().position(|handle| handle.is_fetched)?;
            calls.remove(fetched);
            self.parent.tree.take_handle()
        });
        let counted = counted.ok_or(HandleError::Handles(self.limits.max_handles))?;
        let nested = self.parent.nesting.enqueue(request)?;
        let result = Arc::default();
        calls.push(Handle {
            id: nested.id.to_string(),
            stop: nested.stop.clone(),
            result: Arc::clone(&result),
            is_fetched: false,
            _counted: counted,
        });
        Ok((nested, result))
    }

    /// What the sidecar is sent. An error is never kept from it.
    fn result(&self, id: String, mut output: ToolOutput, by_reference: bool) -> NestedResult {
        let mut result = NestedResult::default();
        let limits = self.limits;
        output.display = None;
        if output.is_error {
            // Escapes may make it longer as JSON.
            let limit = limits.max_message_bytes / 8;
            output.content = text::abridged(&output.content.text(), limit, text::left_out).into();
        } else if by_reference {
            let content = std::mem::take(&mut output.content);
            let text = content.text();
            let mut images = content.into_blocks();
            images.retain(|block| block.as_text().is_none());
            let bytes = text.len() + images.iter().map(json_bytes).sum::<usize>();
            match self.parent.tree.take_reference_bytes(bytes) {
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

    async fn wait(&self, id: &str) -> Result<NestedResult, HandleError> {
        let result = self.with(id, |handle| handle.result.clone())?.wait().await.clone();
        // It may have been disposed of meanwhile.
        let _ = self.with(id, |handle| handle.is_fetched = true);
        Ok(result)
    }

    fn poll(&self, id: &str) -> Result<PolledTool, HandleError> {
        self.with(id, |handle| {
            let mut polled = PolledTool::default();
            polled.result = handle.result.get().cloned();
            polled.done = polled.result.is_some();
            handle.is_fetched = polled.done;
            polled
        })
    }

    /// One that has already made way is no error.
    fn dispose(&self, id: &str) {
        let _ = self.with(id, |handle| handle.stop.cancel());
        self.calls.lock().retain(|handle| handle.id != id);
    }

    fn read(&self, request: &ReadResult) -> Result<ResultPage, HandleError> {
        let references = self.references.lock();
        let whole = &references.get(&request.handle).ok_or(HandleError::NoReference)?.text;
        let rest = whole.get(request.offset..).ok_or(HandleError::Offset)?;
        // A byte may take six as JSON.
        let limit = request.limit.unwrap_or(usize::MAX).min(self.limits.max_message_bytes / 8);
        let mut page = ResultPage::default();
        page.text = text::cut(rest, limit.max(char::MAX.len_utf8())).to_owned();
        page.next = Some(request.offset + page.text.len()).filter(|next| *next < whole.len());
        Ok(page)
    }

    fn take(&self, id: &str) -> Result<Reference<'a>, HandleError> {
        self.references.lock().remove(id).ok_or(HandleError::NoReference)
    }

    /// The tool's own output, with the results that it names in `attach` added to it.
    pub(super) fn with_attachments(&self, mut output: ToolOutput) -> ToolOutput {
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
        output.content = with_text(&content, content.text_joined("\n"));
        output
    }

    fn with<T>(&self, id: &str, act: impl FnOnce(&mut Handle<'a>) -> T) -> Result<T, HandleError> {
        self.calls
            .lock()
            .iter_mut()
            .find(|handle| handle.id == id)
            .map(act)
            .ok_or(HandleError::NoHandle)
    }
}
