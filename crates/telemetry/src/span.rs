//! The spans and metrics, by version 1.41 of the GenAI conventions.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Instant,
};

use opentelemetry::{
    Array, Context, KeyValue, Value,
    metrics::{Histogram, Meter},
    propagation::TextMapPropagator,
    trace::{Span as _, SpanContext, SpanKind, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::{
    propagation::TraceContextPropagator,
    trace::{self as sdk, SdkTracer},
};
use turnhouse_gate::trust::HostPort;
use turnhouse_protocol::{
    Cost, Usage,
    extension::{Reply, StopReason},
};

const OPERATION: &str = "gen_ai.operation.name";
const PROVIDER: &str = "gen_ai.provider.name";
const MODEL: &str = "gen_ai.request.model";
const CONVERSATION: &str = "gen_ai.conversation.id";

pub(crate) static INSTRUMENTS: OnceLock<Instruments> = OnceLock::new();

pub(crate) struct Instruments {
    tracer: SdkTracer,
    duration: Histogram<f64>,
    tokens: Histogram<u64>,
}

/// What a span is begun beneath. The default begins a new trace.
#[derive(Clone, Default)]
pub struct Parent(Option<Arc<SpanContext>>);

/// It ends when it is dropped, as canceled unless it was told otherwise.
#[must_use]
pub struct Span(Option<Box<Recording>>);

struct Recording {
    span: sdk::Span,
    began: Instant,
    /// Those that its metrics have too. They take few values.
    dimensions: Vec<KeyValue>,
    error: Option<String>,
}

/// What a call's span says of its request.
pub struct ModelCall<'a> {
    pub call_id: &'a str,
    pub session_id: Option<&'a str>,
    pub provider: &'a str,
    pub model: &'a str,
    pub base_url: Option<&'a str>,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
}

impl Instruments {
    pub(crate) fn new(tracer: SdkTracer, meter: &Meter) -> Self {
        let steps = |first: f64, ratio: f64| (0..14).map(|step| first * ratio.powi(step)).collect();
        let duration = meter.f64_histogram("gen_ai.client.operation.duration").with_unit("s");
        let tokens = meter.u64_histogram("gen_ai.client.token.usage").with_unit("{token}");
        Self {
            tracer,
            duration: duration.with_boundaries(steps(0.01, 2.0)).build(),
            tokens: tokens.with_boundaries(steps(1.0, 4.0)).build(),
        }
    }
}

impl Parent {
    /// A caller's span. As the standard asks, a malformed header is taken for none.
    pub fn of_traceparent(header: Option<&str>) -> Self {
        let Some(header) = header.filter(|_| INSTRUMENTS.get().is_some()) else {
            return Self(None);
        };
        let carrier = HashMap::from([("traceparent".to_owned(), header.to_owned())]);
        let context = TraceContextPropagator::new().extract(&carrier);
        Self(Some(context.span().span_context().clone().into()))
    }
}

impl Span {
    pub fn turn(parent: &Parent, session_id: &str, turn_id: &str) -> Self {
        Self::begin(parent, SpanKind::Internal, ("invoke_agent", "turnhouse"), || {
            let own = [
                text("gen_ai.agent.name", "turnhouse"),
                text(CONVERSATION, session_id),
                text("turnhouse.turn.id", turn_id),
            ];
            (vec![text(PROVIDER, "turnhouse")], own.into())
        })
    }

    pub fn model_call(parent: &Parent, call: ModelCall<'_>) -> Self {
        Self::begin(parent, SpanKind::Client, ("chat", call.model), || {
            let mut dimensions =
                vec![text(PROVIDER, provider_name(call.provider)), text(MODEL, call.model)];
            if let Some(server) = call.base_url.and_then(HostPort::of_url) {
                dimensions.push(text("server.address", server.host()));
                dimensions.push(count("server.port", server.port.into()));
            }
            let own = [
                Some(text("turnhouse.call.id", call.call_id)),
                call.session_id.map(|id| text(CONVERSATION, id)),
                call.max_tokens.map(|most| count("gen_ai.request.max_tokens", most)),
                call.temperature.map(|it| KeyValue::new("gen_ai.request.temperature", it)),
            ];
            (dimensions, own.into_iter().flatten().collect())
        })
    }

    pub fn tool_call(parent: &Parent, name: &str, call_id: &str) -> Self {
        Self::begin(parent, SpanKind::Internal, ("execute_tool", name), || {
            (
                vec![text(PROVIDER, "turnhouse")],
                vec![text("gen_ai.tool.name", name), text("gen_ai.tool.call.id", call_id)],
            )
        })
    }

    pub fn as_parent(&self) -> Parent {
        Parent(self.0.as_ref().map(|it| it.span.span_context().clone().into()))
    }

    /// Notes what a model's reply took, and how it ended.
    pub fn saw_reply(&mut self, reply: &Reply, cost: Option<&Cost>) {
        let Some(recording) = &mut self.0 else { return };
        // Any other word is the server's own, and could be anything.
        let is_known = |word: &&str| StopReason::of(Some(word)) != StopReason::Unknown;
        if let Some(word) = reply.stop_reason.as_deref().filter(is_known) {
            let reasons = Value::Array(Array::String(vec![word.to_owned().into()]));
            recording.span.set_attribute(KeyValue::new("gen_ai.response.finish_reasons", reasons));
        }
        if let Some(cost) = cost {
            recording.span.set_attribute(KeyValue::new("turnhouse.cost", cost.amount));
            recording
                .span
                .set_attributes(cost.currency.iter().map(|it| text("turnhouse.currency", it)));
        }
        reply.usage.into_iter().for_each(|usage| recording.add_usage(usage));
    }

    /// `error` is a code, and never a message.
    pub fn end(mut self, error: Option<impl ToString>) {
        if let Some(recording) = &mut self.0 {
            recording.error = error.map(|code| code.to_string());
        }
    }

    /// `attributes` gives the dimensions, and then those that only the span has.
    fn begin(
        parent: &Parent,
        kind: SpanKind,
        (operation, subject): (&str, &str),
        attributes: impl FnOnce() -> (Vec<KeyValue>, Vec<KeyValue>),
    ) -> Self {
        let Some(Instruments { tracer, .. }) = INSTRUMENTS.get() else { return Self(None) };
        let (mut dimensions, own) = attributes();
        dimensions.push(text(OPERATION, operation));
        let context = match parent.0.as_deref().filter(|it| it.is_valid()) {
            Some(parent) => Context::new().with_remote_span_context(parent.clone()),
            None => Context::new(),
        };
        let span = tracer
            .span_builder(format!("{operation} {subject}"))
            .with_kind(kind)
            .with_attributes(dimensions.iter().cloned().chain(own))
            .start_with_context(tracer, &context);
        let error = Some("canceled".into());
        Self(Some(Box::new(Recording { span, began: Instant::now(), dimensions, error })))
    }
}

impl Recording {
    fn add_usage(&mut self, usage: Usage) {
        let Some(Instruments { tokens, .. }) = INSTRUMENTS.get() else { return };
        self.span.set_attributes([
            count("gen_ai.usage.input_tokens", usage.all_input_tokens()),
            count("gen_ai.usage.output_tokens", usage.output_tokens),
            count("gen_ai.usage.cache_read.input_tokens", usage.cache_read_input_tokens),
            count("gen_ai.usage.cache_creation.input_tokens", usage.cache_creation_input_tokens),
        ]);
        for (kind, used) in [("input", usage.all_input_tokens()), ("output", usage.output_tokens)] {
            tokens
                .record(used, &[&self.dimensions[..], &[text("gen_ai.token.type", kind)]].concat());
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(code) = self.error.take() {
            let error = KeyValue::new("error.type", code);
            self.span.set_status(Status::error(""));
            self.span.set_attribute(error.clone());
            self.dimensions.push(error);
        }
        if let Some(Instruments { duration, .. }) = INSTRUMENTS.get() {
            duration.record(self.began.elapsed().as_secs_f64(), &self.dimensions);
        }
    }
}

/// The conventions have their own names for a few of the built-in endpoints.
fn provider_name(endpoint: &str) -> &str {
    match endpoint {
        "gemini" => "gcp.gemini",
        "mistral" => "mistral_ai",
        "xai" => "x_ai",
        other => other,
    }
}

fn text(key: &'static str, value: &str) -> KeyValue {
    KeyValue::new(key, value.to_owned())
}

fn count(key: &'static str, value: u64) -> KeyValue {
    KeyValue::new(key, i64::try_from(value).unwrap_or(i64::MAX))
}
