//! Sends traces and metrics by OTLP, if the standard variables ask for it.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{ExporterBuildError, MetricExporter, Protocol, SpanExporter};
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SdkTracerProvider};
use tokio::runtime::{self, Runtime};

use crate::metrics::{EXPORTED, Metrics};
use crate::scope;
use crate::span::TRACER;
use crate::transport::Certificates;
use crate::variables::Variables;

/// A collector that is down delays a stop by no more than this.
const FLUSH_TIME: Duration = Duration::from_secs(3);

/// What a process is, to a collector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Coordinator,
    /// It has no metrics of its own: they reach its coordinators in its status.
    Node,
    Both,
}

/// Dropping it sends what is left.
#[must_use]
pub struct Export {
    traces: Option<SdkTracerProvider>,
    /// gRPC's connections run here, so that they outlast the command's own runtime.
    runtime: Option<Runtime>,
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("cannot use the file that {variable} names: {why}")]
    File { variable: String, why: String },
    /// The exporter's own words are left out, since they quote the endpoint.
    #[error(
        "cannot export by OTLP: OTEL_EXPORTER_OTLP_ENDPOINT, or a signal's own, must be a URL such \
         as http://localhost:4318, and for https there must be certificates to trust"
    )]
    Endpoint,
    #[error("cannot start a thread to export by OTLP: {0}")]
    Thread(#[from] std::io::Error),
}

/// The builders for the two signals have the same methods, but no trait in common.
macro_rules! exporter {
    ($exporter:ty, $route:expr) => {{
        let (builder, certificates) = (<$exporter>::builder(), Certificates::read(&$route)?);
        match ($route.is_grpc, $route.is_encrypted) {
            (true, true) => {
                builder.with_tonic().with_tls_config(certificates.for_grpc()).build()?
            }
            (true, false) => builder.with_tonic().build()?,
            (false, _) => (builder.with_http().with_protocol(Protocol::HttpBinary))
                .with_http_client(certificates.for_http(&$route))
                .build()?,
        }
    }};
}

impl Export {
    /// Call it once, outside any runtime, before the first span or instrument is made.
    pub fn start(service: Service) -> Result<Self, ExportError> {
        let variables = Variables(&|name| std::env::var(name).ok());
        let traces = variables.route("TRACES");
        let metrics = (service != Service::Node).then(|| variables.route("METRICS")).flatten();
        let resource = resource(service, &variables);
        let runtime = (traces.iter().chain(&metrics).any(|route| route.is_grpc))
            .then(|| runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build())
            .transpose()?;
        let (entered, mut provider) = (runtime.as_ref().map(Runtime::enter), None);
        if let Some(route) = traces {
            let builder = SdkTracerProvider::builder().with_resource(resource.clone());
            let built = builder.with_batch_exporter(exporter!(SpanExporter, route)).build();
            TRACER.get_or_init(|| built.tracer_with_scope(scope()));
            provider = Some(built);
            tracing::info!("exporting traces by OTLP");
        }
        if let Some(route) = metrics {
            let builder = SdkMeterProvider::builder().with_resource(resource);
            let builder = builder.with_periodic_exporter(exporter!(MetricExporter, route));
            EXPORTED.get_or_init(|| Metrics::new(builder));
            tracing::info!("exporting metrics by OTLP");
        }
        drop(entered);
        Ok(Self { traces: provider, runtime })
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        let traces = self.traces.take();
        if traces.is_some() || EXPORTED.get().is_some() {
            let (flushing, flushed) = mpsc::channel::<()>();
            // The SDK logs its own failures.
            let _ = thread::Builder::new().spawn(move || {
                let _ = traces.map(|provider| provider.shutdown());
                let _ = EXPORTED.get().map(|metrics| metrics.provider.shutdown());
                drop(flushing);
            });
            let _ = flushed.recv_timeout(FLUSH_TIME);
        }
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl From<ExporterBuildError> for ExportError {
    fn from(_: ExporterBuildError) -> Self {
        Self::Endpoint
    }
}

fn resource(service: Service, variables: &Variables) -> Resource {
    let name = match service {
        Service::Coordinator => "lazaret-coordinator",
        Service::Node => "lazaret-node",
        Service::Both => "lazaret",
    };
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let instance = RandomIdGenerator::default().new_span_id().to_string();
    let own = [
        KeyValue::new("service.name", name),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", instance),
        KeyValue::new("host.name", host),
    ];
    let resource = Resource::builder_empty().with_detector(Box::new(TelemetryResourceDetector));
    resource.with_attributes(own).with_attributes(variables.resource()).build()
}
