//! What a server has shown of itself by rejecting a request. A gateway can put any model behind any
//! name, so neither the address nor the listing can tell these.

use serde_json::Value;
use turnhouse_http::{RequestError, Unsupported};

use crate::server::{ApiKind, Server};

/// What has been learned of one model at one address.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Quirks {
    /// It is not the service whose dialect it has, and is sent plain Chat Completions.
    pub(crate) is_another_server: bool,
    /// It has answered on the dialect's usual API, so no later error means that it lacks that.
    pub(crate) has_usual_api: bool,
    /// It has said that this request needs the Responses API.
    pub(crate) needs_responses: bool,
    /// It has Mistral's rules: a reply between a result and the user's next words, and short ids.
    pub(crate) is_like_mistral: bool,
    /// It has DeepSeek's rule: `reasoning_content` on every reply.
    pub(crate) is_like_deepseek: bool,
    /// It wants the other of `max_tokens` and `max_completion_tokens`.
    pub(crate) swaps_limit_field: bool,
    pub(crate) unsupported: Unsupported,
}

impl Quirks {
    /// Learns from a failed request, and gives whether anything was new. Nothing is unlearned, so
    /// the tries come to an end.
    pub(crate) fn learn(
        &mut self,
        failure: &RequestError,
        server: &Server,
        api_kind: ApiKind,
        sent: &Value,
    ) -> bool {
        let before = *self;
        let may_switch = server.chosen_api_kind.is_none();
        let may_lack_api = may_switch && api_kind != ApiKind::Chat && !self.has_usual_api;
        self.is_another_server |= may_lack_api && failure.is_unknown_api();
        let RequestError::Server(error) = failure else { return *self != before };
        match api_kind {
            ApiKind::Responses if may_lack_api => {
                self.is_another_server |= error.objects_to(&["responses api", "v1/responses"]);
            }
            ApiKind::Chat => {
                self.needs_responses |= may_switch && error.rejects_with(&["v1/responses"]);
                self.is_like_mistral |= error.rejects_with(&[
                    "after role 'tool'",
                    "roles must alternate",
                    "length of 9",
                    "length 9",
                ]);
                self.is_like_deepseek |= error.rejects_with(&["reasoning_content"])
                    && error.rejects_with(&["passed back", "missing"]);
                let limit =
                    ["max_tokens", "max_completion_tokens"].map(|it| sent.get(it).is_some());
                self.swaps_limit_field |=
                    limit.contains(&true) && error.objects_to(&["max_completion_tokens"]);
            }
            _ => {}
        }
        *self != before
    }
}
