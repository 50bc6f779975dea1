//! The record of each try at a request, on each node.

use std::sync::Arc;

use lazaret_fleet::NodeName;
use lazaret_proto::GenerateReply;
use lazaret_telemetry::Span;
use opentelemetry::KeyValue;

use super::Instruments;

/// Tokens are counted in lots, so that a long answer shows as it goes, at next to no cost to each.
const LOT: u64 = 128;

/// What the tries of one request are recorded under.
#[derive(Clone)]
pub(crate) struct Trail {
    pub span: Span,
    pub(super) instruments: Arc<Instruments>,
}

/// One try. Dropping it ends its span.
pub(crate) struct Leg {
    pub span: Span,
    instruments: Arc<Instruments>,
    labels: [KeyValue; 2],
    tokens: u64,
    counted: u64,
}

impl Trail {
    /// `resumed` is the number of tokens that earlier tries drew.
    pub fn leg(&self, node: &NodeName, model: &str, choice: u32, resumed: u32) -> Leg {
        let span = self.span.calling("lazaret.v1.Node/Generate");
        span.set(|| {
            [
                KeyValue::new("rpc.system.name", "grpc"),
                KeyValue::new("lazaret.node", node.to_string()),
                KeyValue::new("lazaret.choice", i64::from(choice)),
                KeyValue::new("lazaret.resumed_tokens", i64::from(resumed)),
            ]
        });
        let (instruments, labels) = (self.instruments.clone(), labels(node, model));
        Leg { span, instruments, labels, tokens: 0, counted: 0 }
    }

    pub fn failover(&self, node: &NodeName, model: &str, reason: &'static str) {
        let [model, node] = labels(node, model);
        let labels = [model, node, KeyValue::new("reason", reason)];
        self.instruments.failovers.add(1, &labels);
        self.span.event("failover", labels.into());
    }
}

impl Leg {
    pub fn take(&mut self, reply: &GenerateReply) {
        if let Some(micros) = reply.queued_micros {
            self.instruments.queue_duration.record(micros as f64 / 1e6, &self.labels);
        }
        self.tokens += reply.tokens.len() as u64;
        if self.tokens - self.counted >= LOT {
            self.count();
        }
    }

    fn count(&mut self) {
        self.instruments.generated_tokens.add(self.tokens - self.counted, &self.labels);
        self.counted = self.tokens;
    }
}

impl Drop for Leg {
    fn drop(&mut self) {
        self.count();
        self.span.set(|| [KeyValue::new("gen_ai.usage.output_tokens", self.tokens as i64)]);
    }
}

fn labels(node: &NodeName, model: &str) -> [KeyValue; 2] {
    [KeyValue::new("model", model.to_owned()), KeyValue::new("node", node.to_string())]
}
