//! A request's spans on a node: one for the call, and under it `queue`, `prefill` and `decode`.

use std::time::{Duration, Instant, SystemTime};

use lazaret_proto::generate_reply::End;
use lazaret_proto::{GenerateRequest, RefusalKind};
use lazaret_telemetry::Span;
use opentelemetry::KeyValue;
use tonic::Request;

/// Dropping it ends the spans. By default it has none, as for an audit.
pub(crate) struct Phases {
    call: Span,
    current: Span,
    arrived: Instant,
    tokens: u32,
}

impl Default for Phases {
    fn default() -> Self {
        Self { call: Span::default(), current: Span::default(), arrived: Instant::now(), tokens: 0 }
    }
}

impl Phases {
    pub fn begin(request: &Request<GenerateRequest>, node: &str) -> Self {
        let call = Span::serving("lazaret.v1.Node/Generate", request.metadata().as_ref());
        let GenerateRequest { request_id, prompt, generated, .. } = request.get_ref();
        call.set(|| {
            [
                KeyValue::new("rpc.system.name", "grpc"),
                KeyValue::new("lazaret.node", node.to_owned()),
                KeyValue::new("gen_ai.response.id", request_id.clone()),
                KeyValue::new("gen_ai.usage.input_tokens", prompt.len() as i64),
                KeyValue::new("lazaret.resumed_tokens", generated.len() as i64),
            ]
        });
        Self { current: call.child("queue"), call, arrived: Instant::now(), tokens: 0 }
    }

    pub fn queued(&self, plan_hash: &str) {
        self.call.set(|| [KeyValue::new("lazaret.plan_hash", plan_hash.to_owned())]);
    }

    /// Gives the time that it waited.
    pub fn started(&mut self, at: Instant, cached_tokens: u32) -> Duration {
        let at = at.max(self.arrived);
        self.pass_to("prefill", SystemTime::now() - at.elapsed());
        let cached = i64::from(cached_tokens);
        self.current.set(|| [KeyValue::new("gen_ai.usage.cache_read.input_tokens", cached)]);
        at - self.arrived
    }

    pub fn drew(&mut self) {
        if self.tokens == 0 {
            self.pass_to("decode", SystemTime::now());
        }
        self.tokens += 1;
    }

    pub fn ended(&self, end: &End) {
        let kind = match end {
            End::Finish(_) => return,
            End::Fault(fault) => fault.kind().name(),
            End::Refusal(refusal) => match refusal.kind() {
                RefusalKind::Invalid => "invalid",
                RefusalKind::Overloaded => "overloaded",
                RefusalKind::NotReady | RefusalKind::Unspecified => "not-ready",
            },
        };
        [&self.current, &self.call].into_iter().for_each(|span| span.fail(kind));
    }

    fn pass_to(&mut self, phase: &'static str, at: SystemTime) {
        self.current.end_at(at);
        self.current = self.call.child_since(phase, at);
    }
}

impl Drop for Phases {
    fn drop(&mut self) {
        self.current.end();
        self.call.set(|| [KeyValue::new("gen_ai.usage.output_tokens", i64::from(self.tokens))]);
    }
}
