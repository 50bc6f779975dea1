//! One set of instruments, which Prometheus reads and OTLP may carry too.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::reader::MetricReader;
use opentelemetry_sdk::metrics::{
    Instrument, InstrumentKind, ManualReader, MeterProviderBuilder, Pipeline, SdkMeterProvider,
    Stream, Temporality,
};

use crate::{prometheus, scope};

/// For what is observed of a fleet, such as each kernel of each model on each node. The SDK's own
/// limit, of 2,000 series to an instrument, holds for the rest.
const MOST_OBSERVED_SERIES: usize = 50_000;

/// Set only if metrics are exported.
pub(crate) static EXPORTED: OnceLock<Metrics> = OnceLock::new();

#[derive(Clone, Debug)]
pub struct Metrics {
    pub(crate) provider: SdkMeterProvider,
    reader: SharedReader,
}

/// A provider takes its readers whole, and a scrape needs this one too.
#[derive(Clone, Debug, Default)]
struct SharedReader(Arc<ManualReader>);

impl Metrics {
    /// Those that this process exports, or else a new set.
    pub fn of_process() -> Self {
        EXPORTED.get().cloned().unwrap_or_else(|| Self::new(SdkMeterProvider::builder()))
    }

    pub(crate) fn new(provider: MeterProviderBuilder) -> Self {
        let reader = SharedReader::default();
        let provider = provider.with_reader(reader.clone()).with_view(roomy_if_observed).build();
        Self { provider, reader }
    }

    pub fn meter(&self) -> Meter {
        self.provider.meter_with_scope(scope())
    }

    /// In Prometheus's text format.
    pub fn scrape(&self) -> String {
        let mut collected = ResourceMetrics::default();
        // It fails only once the process is stopping, and then there is nothing to tell.
        let _ = self.reader.collect(&mut collected);
        prometheus::text(&collected)
    }
}

fn roomy_if_observed(instrument: &Instrument) -> Option<Stream> {
    let observed = [InstrumentKind::ObservableGauge, InstrumentKind::ObservableCounter];
    let roomy = || Stream::builder().with_cardinality_limit(MOST_OBSERVED_SERIES).build().ok();
    observed.contains(&instrument.kind()).then(roomy)?
}

impl MetricReader for SharedReader {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, into: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(into)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, limit: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(limit)
    }

    fn temporality(&self, kind: InstrumentKind) -> Temporality {
        self.0.temporality(kind)
    }
}
