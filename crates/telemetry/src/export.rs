//! Sending spans and metrics to a collector.

use std::{
    collections::HashMap,
    env, fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use opentelemetry::{KeyValue, metrics::MeterProvider, trace::TracerProvider};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{
    ExporterBuildError, MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig,
};
use opentelemetry_sdk::{Resource, metrics::SdkMeterProvider, trace::SdkTracerProvider};
use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};
use turnhouse_gate::{Gate, Refusal, trust::HostPort};

use crate::span::{INSTRUMENTS, Instruments};

const NAME: &str = "turnhouse";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that a dead collector adds to the daemon's stop.
const LAST_EXPORT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("the collector's address must be a URL that starts with http:// or https://")]
    Url,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Client(#[from] reqwest::Error),
    #[error(transparent)]
    Build(#[from] ExporterBuildError),
}

pub struct Exporter {
    traces: SdkTracerProvider,
    metrics: SdkMeterProvider,
}

/// Asks the gate before each request. The SDK calls it on threads that have no runtime.
#[derive(Clone)]
struct GatedClient {
    gate: Arc<Gate>,
    collector: HostPort,
    client: reqwest::Client,
    runtime: Handle,
    /// So that an outage takes one line of the log.
    is_failing: Arc<AtomicBool>,
}

impl Exporter {
    /// Puts `endpoint` on record, and turns spans on for the whole process.
    pub async fn start(
        gate: Arc<Gate>,
        endpoint: &str,
        headers: HashMap<String, String>,
    ) -> Result<Self, ExportError> {
        let collector = HostPort::of_url(endpoint).ok_or(ExportError::Url)?;
        gate.admit_telemetry(endpoint).await?;
        let client =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let client = GatedClient {
            gate,
            collector,
            client: client.timeout(REQUEST_TIMEOUT).build()?,
            runtime: Handle::current(),
            is_failing: Arc::default(),
        };
        let base = endpoint.trim_end_matches('/').trim_end_matches("/v1/traces");
        let url = |signal| format!("{base}/v1/{signal}");
        let spans = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(url("traces"))
            .with_headers(headers.clone())
            .with_http_client(client.clone());
        let points = MetricExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(url("metrics"))
            .with_headers(headers)
            .with_http_client(client);
        let resource = resource();
        let is_wanted = |variable| !env::var(variable).is_ok_and(|exporter| exporter == "none");
        let mut traces = SdkTracerProvider::builder().with_resource(resource.clone());
        if is_wanted("OTEL_TRACES_EXPORTER") {
            traces = traces.with_batch_exporter(spans.build()?);
        }
        let mut metrics = SdkMeterProvider::builder().with_resource(resource);
        if is_wanted("OTEL_METRICS_EXPORTER") {
            metrics = metrics.with_periodic_exporter(points.build()?);
        }
        let (traces, metrics) = (traces.build(), metrics.build());
        INSTRUMENTS.get_or_init(|| Instruments::new(traces.tracer(NAME), &metrics.meter(NAME)));
        Ok(Self { traces, metrics })
    }

    /// Sends what is left.
    pub async fn stop(self) {
        let Self { traces, metrics } = self;
        let traces = spawn_blocking(move || traces.shutdown());
        let metrics = spawn_blocking(move || metrics.shutdown());
        let _ = timeout(LAST_EXPORT, async { tokio::join!(traces, metrics) }).await;
    }
}

/// The SDK reads the standard variables, and otherwise calls the service unknown.
fn resource() -> Resource {
    let resource = || {
        Resource::builder()
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
    };
    match resource().build().get(&"service.name".into()) {
        Some(name) if !name.as_str().starts_with("unknown_service") => resource().build(),
        _ => resource().with_service_name(NAME).build(),
    }
}

impl GatedClient {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        self.gate.check_host(&self.collector)?;
        let client = self.client.clone();
        self.runtime.spawn(async move { client.send_bytes(request).await }).await?
    }
}

#[async_trait::async_trait]
impl HttpClient for GatedClient {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let sent = self.send(request).await;
        let fault = match &sent {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(response.status().to_string()),
            // Its message has the URL, which may hold a secret.
            Err(error) if error.is::<reqwest::Error>() => Some("it cannot be reached".into()),
            Err(error) => Some(error.to_string()),
        };
        let was_failing = self.is_failing.swap(fault.is_some(), Ordering::Relaxed);
        if let Some(fault) = fault.filter(|_| !was_failing) {
            tracing::warn!(collector = %self.collector, fault, "telemetry is being dropped");
        }
        sent
    }
}

impl fmt::Debug for GatedClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GatedClient").field(&self.collector).finish()
    }
}
