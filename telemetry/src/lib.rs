//! Traces, metrics and logs: how they leave a process, whether it is a node or a coordinator. What
//! is measured is their own business. It depends on nothing else in the workspace.

mod export;
mod https;
mod logs;
mod metrics;
mod prometheus;
mod span;
mod transport;
mod variables;

use opentelemetry::InstrumentationScope;

pub use export::{Export, ExportError, Service};
pub use https::{http_client, http_failure};
pub use logs::{FilterError, Logging};
pub use metrics::Metrics;
pub use prometheus::PROMETHEUS_TYPE;
pub use span::Span;

fn scope() -> InstrumentationScope {
    InstrumentationScope::builder("lazaret").with_version(env!("CARGO_PKG_VERSION")).build()
}
