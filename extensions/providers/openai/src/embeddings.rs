//! OpenAI's embeddings API, which most servers that are like it also have.

use serde_json::Value;
use turnhouse_sdk::{
    Error, Stream,
    protocol::{
        WireApi,
        extension::{ProviderRequest, Reply},
    },
};

use crate::{server::Server, usage};

/// None if the request is for a reply.
pub(crate) fn body(request: &ProviderRequest) -> Option<Value> {
    let original = request.original.as_ref().filter(|it| it.api == WireApi::Embeddings)?;
    let mut body = original.body(&request.model_id);
    if body.get("input").is_none() {
        body["input"] = request.messages.iter().map(|message| message.content.text()).collect();
    }
    Some(body)
}

/// Relays the server's answer: first all but its `data`, and then each item of that, since the
/// whole may be larger than one message to the host.
pub(crate) async fn fetch(server: &Server, body: Value, stream: &Stream) -> Result<Reply, Error> {
    let mut answer = server.api.at(&["embeddings"]).whole(&body).await?;
    let Some(Value::Array(vectors)) = answer.get_mut("data").map(Value::take) else {
        return Err(Error::new("the answer has no list of embeddings; check base_url"));
    };
    stream.raw(&answer.to_string()).await;
    for vector in vectors {
        stream.raw(&vector.to_string()).await;
    }
    let mut reply = Reply::new(Vec::new());
    reply.usage = usage::tokens(&answer["usage"]);
    reply.cost_usd = usage::cost_usd(&answer["usage"]);
    Ok(reply)
}
