//! Spans. They are made by hand and not from log lines, so that each holds only what was put in it.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;
use std::time::SystemTime;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;
use tonic::codegen::http::HeaderMap;

/// Set only if traces are exported.
pub(crate) static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// It ends when told to, or with its last clone. In a process that exports no traces it records
/// nothing, and only carries a caller's trace on to logs and to the next process. The default
/// one records nothing either, and nor do its children.
#[derive(Clone, Default)]
pub struct Span(Context);

impl Span {
    /// For serving a request, in the trace that its `traceparent` names, if that is well formed.
    pub fn serving(name: impl Into<Cow<'static, str>>, headers: &HeaderMap) -> Self {
        let caller = TraceContextPropagator::new()
            .extract_with_context(&Context::new(), &HeaderExtractor(headers));
        Self(caller).start(name.into(), SpanKind::Server, None)
    }

    pub fn calling(&self, name: &'static str) -> Self {
        self.start(name.into(), SpanKind::Client, None)
    }

    pub fn child(&self, name: &'static str) -> Self {
        self.start(name.into(), SpanKind::Internal, None)
    }

    pub fn child_since(&self, name: &'static str, began: SystemTime) -> Self {
        self.start(name.into(), SpanKind::Internal, Some(began))
    }

    /// The headers that make another process's spans this one's children.
    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        TraceContextPropagator::new().inject_context(&self.0, &mut HeaderInjector(&mut headers));
        headers
    }

    /// `attributes` is called only if the span is being recorded.
    pub fn set<A: IntoIterator<Item = KeyValue>>(&self, attributes: impl FnOnce() -> A) {
        if self.0.span().is_recording() {
            self.0.span().set_attributes(attributes());
        }
    }

    pub fn event(&self, name: &'static str, attributes: Vec<KeyValue>) {
        self.0.span().add_event(name, attributes);
    }

    /// It takes a kind of failure and no message, since a message may quote a prompt.
    pub fn fail(&self, kind: impl Into<Cow<'static, str>>) {
        let kind = kind.into();
        self.set(|| [KeyValue::new("error.type", kind.clone())]);
        self.0.span().set_status(Status::error(kind));
    }

    pub fn end(&self) {
        self.0.span().end();
    }

    pub fn end_at(&self, time: SystemTime) {
        self.0.span().end_with_timestamp(time);
    }

    /// For a log line's field of this name.
    pub fn trace_id(&self) -> Option<tracing::field::DisplayValue<impl fmt::Display + use<>>> {
        let span = self.0.span();
        let ids = span.span_context();
        ids.is_valid().then(|| tracing::field::display(ids.trace_id()))
    }

    fn start(&self, name: Cow<'static, str>, kind: SpanKind, began: Option<SystemTime>) -> Self {
        let is_wanted = kind == SpanKind::Server || self.0.has_active_span();
        let Some(tracer) = TRACER.get().filter(|_| is_wanted) else { return self.clone() };
        let mut span = tracer.span_builder(name).with_kind(kind);
        span.start_time = began;
        Self(Context::new().with_span(span.start_with_context(tracer, &self.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed_on(traceparent: &str) -> Option<String> {
        let mut headers = HeaderMap::new();
        headers.insert("traceparent", traceparent.parse().unwrap());
        let onward = Span::serving("request", &headers).calling("node").headers();
        onward.get("traceparent").map(|value| value.to_str().unwrap().into())
    }

    #[test]
    fn a_process_that_exports_nothing_passes_on_a_sound_traceparent_and_no_other() {
        let (trace, span) = ("1f".repeat(16), "2e".repeat(8));
        let sound = format!("00-{trace}-{span}-01");
        assert_eq!(passed_on(&sound), Some(sound));
        let zero = format!("00-{}-{span}-01", "0".repeat(32));
        for unsound in ["", "my prompt", &zero, &format!("ff-{trace}-{span}-01")] {
            assert_eq!(passed_on(unsound), None, "{unsound}");
        }
    }
}
