//! A request's body, with what it has had to leave out.

use serde_json::Value;
use turnhouse_sdk::protocol::{
    WireApi,
    extension::{ProviderRequest, Reply},
};

use crate::{RequestError, Unsupported, ending::CALL_IS_MISSING};

pub struct Body {
    pub json: Value,
    pub omissions: Omissions,
}

/// How a body differs from its request. It outlives the body, for the reply.
#[derive(Default)]
pub struct Omissions {
    /// The body is the caller's own, so the caller gets the server's own events.
    pub(crate) is_original: bool,
    notices: Vec<String>,
    losses: Vec<String>,
}

impl Body {
    /// The caller's own request, if that is in this API.
    pub fn original(request: &ProviderRequest, api: WireApi) -> Option<Self> {
        let original = request.original.as_ref().filter(|original| original.api == api)?;
        let mut json = original.body(&request.model_id);
        json["stream"] = true.into();
        Some(Self { json, omissions: Omissions { is_original: true, ..Omissions::default() } })
    }

    /// A translation, less the fields that the server has objected to. `losses` are the controls
    /// that it has not honoured.
    pub fn translated(
        request: &ProviderRequest,
        mut json: Value,
        losses: Vec<String>,
        unsupported: Unsupported,
    ) -> Result<Self, RequestError> {
        let mut omissions = Omissions { losses, ..Omissions::default() };
        let removed = unsupported.remove_from(&mut json, request.controls.is_some());
        match &request.controls {
            Some(controls) if let Some(why) = &controls.untranslatable => {
                return Err(RequestError::Untranslatable(why.clone()));
            }
            Some(_) => omissions.losses.extend(removed.iter().map(ToString::to_string)),
            // A prompt cache needs the same bytes, in whatever order a sidecar wrote its schema's
            // keys. A caller's order stands, since a model writes its JSON in that order.
            None => json.sort_all_objects(),
        }
        if removed.contains(&"temperature") {
            omissions.notices.push("this model takes no temperature, so none is sent".into());
        }
        Ok(Self { json, omissions })
    }

    /// A server's objection to the caller's own request is for the caller to hear.
    pub fn is_original(&self) -> bool {
        self.omissions.is_original
    }
}

impl Omissions {
    pub(crate) fn add_to(self, reply: &mut Reply) {
        if self.is_original {
            // They are about what could not be read, and the caller has had all of it.
            reply.notices.clear();
            if reply.stop_detail.take_if(|detail| detail == CALL_IS_MISSING).is_some() {
                reply.stop_reason = Some("tool_use".into());
            }
        }
        reply.notices.extend(self.notices);
        reply.losses = self.losses;
    }
}

/// Sets those of these fields that have a value.
pub fn set_present<const N: usize>(object: &mut Value, fields: [(&str, Value); N]) {
    for (name, value) in fields {
        if !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()) {
            object[name] = value;
        }
    }
}
