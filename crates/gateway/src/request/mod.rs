//! From the body of a request, in any of the APIs, to a `model.stream` call.

pub(crate) mod draft;
mod object;

use std::cell::RefCell;

use axum::http::HeaderMap;
use serde_json::{Map, Value};
use turnhouse_protocol::{Message, ModelId, Original, Role, WireApi, api::ModelStream};

use self::object::Gaps;
pub(crate) use self::{
    draft::Draft,
    object::{Object, TextOrList},
};
use crate::{api::Api, error::ApiError};

/// Leaves room in a line of the socket API.
pub(crate) const MAX_BODY_BYTES: usize = 30 << 20;
/// A larger body does not fit in that line beside its translation.
const MAX_ORIGINAL_BYTES: usize = 14 << 20;

const AS_WRITTEN: &str = "A request goes as it was written only to a provider of the same API, and \
                          only if it has at most 14 MiB and no before_request hook objects";

pub(crate) struct Read<A> {
    pub(crate) call: ModelStream,
    pub(crate) writer: A,
    pub(crate) options: ReplyOptions,
}

/// What a request says of its reply, whatever its API.
pub(crate) struct ReplyOptions {
    /// As the caller named it.
    pub(crate) model: String,
    pub(crate) is_streamed: bool,
    /// The error for a provider that does not speak the request's API.
    pub(crate) untranslatable: Option<ApiError>,
}

pub(crate) fn read<A: Api>(body: &[u8], headers: &HeaderMap) -> Result<Read<A>, ApiError> {
    let mut fields: Map<String, Value> = serde_json::from_slice(
        body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body),
    )
    .map_err(|error| ApiError::Invalid {
        param: None,
        why: format!("the body must be a JSON object: {error}"),
    })?;
    if let Some(name) = Original::forbidden_field(&fields) {
        let why = "the gateway makes one call to one model, and waits for it; leave this out";
        return Err(ApiError::invalid(name, why));
    }
    let (gaps, mut draft) = (RefCell::<Gaps>::default(), Draft::default());
    let (model, is_streamed, writer) = {
        let object = Object::new(&fields, String::new(), &gaps);
        object.skip(&["n", "background"]);
        let model: String = object.require("model")?;
        (model, object.get("stream")? == Some(true), A::read(&object, &mut draft)?)
    };
    let Gaps { untranslated, untranslatable } = gaps.into_inner();
    let untranslatable = untranslatable
        .map(|(param, why)| ApiError::invalid(&param, &format!("{why}. {AS_WRITTEN}")));
    // A server of Chat Completions may need its request mended, so one that can be is translated.
    let has_gaps = !untranslated.is_empty() || untranslatable.is_some();
    let is_altered = draft.is_reordered || draft.controls.cache_control.is_some();
    let is_wanted = A::WIRE != WireApi::Chat || has_gaps || is_altered;
    draft.controls.untranslated = untranslated;
    draft.controls.untranslatable = untranslatable.as_ref().map(ToString::to_string);

    let mut call = into_call(ModelId::or_alias(&model).map_err(|_| ApiError::NoModel)?, draft);
    let header = |name| headers.get(name).and_then(|it| it.to_str().ok()).map(str::to_owned);
    call.traceparent = header("traceparent");
    if A::WIRE == WireApi::Embeddings {
        fields.retain(|name, value| name != "input" || !crate::embeddings::is_text(value));
    }
    if is_wanted && (body.len() <= MAX_ORIGINAL_BYTES || A::WIRE == WireApi::Embeddings) {
        let mut original = Original::new(A::WIRE, fields);
        original.betas = header("anthropic-beta").filter(|_| A::WIRE == WireApi::Messages);
        original.history.retain(|item| !A::is_ours(item));
        for parts in
            original.history.iter_mut().filter_map(|it| it.get_mut("content")?.as_array_mut())
        {
            parts.retain(|part| !A::is_ours(part));
        }
        call.original = Some(original.into());
    }
    Ok(Read { call, writer, options: ReplyOptions { model, is_streamed, untranslatable } })
}

fn into_call(model: ModelId, mut draft: Draft) -> ModelStream {
    // A call needs a message, and all that this one has may be in the original.
    if draft.messages.is_empty() && draft.controls.untranslatable.is_some() {
        draft.messages.push(Message::new(Role::User, ""));
    }
    let mut call = ModelStream::new(model, draft.messages);
    call.system =
        (!draft.system.is_empty()).then(|| draft.system.join(draft::BETWEEN_SYSTEM_PARTS));
    call.tools = draft.tools;
    call.sampling = Some(draft.sampling);
    call.effort = draft.effort;
    call.output_schema = draft.output_schema;
    call.controls = Some(draft.controls.into());
    call
}
