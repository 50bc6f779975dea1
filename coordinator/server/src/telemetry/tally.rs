//! The record of one request for tokens, from its arrival to its end, however that comes.

use std::sync::Arc;
use std::time::Instant;

use axum::http::request::Parts;
use lazaret_api::{ApiError, Header, Usage};
use lazaret_telemetry::Span;
use opentelemetry::KeyValue;

use super::{Instruments, Trail};

/// Dropping it records the request.
pub(crate) struct Tally {
    pub trail: Trail,
    arrived: Instant,
    /// Those that the semantic conventions give each `gen_ai.server` metric.
    labels: Vec<KeyValue>,
    model: Option<String>,
    /// There once a node has taken it.
    id: Option<String>,
    usage: Usage,
    first_token: Option<Instant>,
    /// The tokens of its longest choice, if all of its choices began together.
    longest: Option<u32>,
    outcome: Outcome,
    listeners: Vec<Listener>,
}

type Listener = Box<dyn FnOnce(&Finished) + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Answered,
    /// With the status that it had, or would have had if it had failed before its first byte.
    Failed(u16),
    Cancelled,
}

pub(crate) struct Finished {
    /// What was drawn, even if the answer was cut short. It is zero if no node took the request.
    pub usage: Usage,
}

impl Tally {
    /// The request has matched one of the dialects' routes, so its path is no client's invention.
    pub fn begin(instruments: &Arc<Instruments>, request: &Parts) -> Self {
        let route = request.uri.path();
        let operation = match route {
            "/v1/embeddings" => "embeddings",
            "/v1/completions" => "text_completion",
            _ => "chat",
        };
        let span = Span::serving(format!("POST {route}"), &request.headers);
        span.set(|| {
            [
                KeyValue::new("http.request.method", "POST"),
                KeyValue::new("http.route", route.to_owned()),
                KeyValue::new("url.path", route.to_owned()),
            ]
        });
        Self {
            trail: Trail { span, instruments: instruments.clone() },
            arrived: Instant::now(),
            labels: vec![
                KeyValue::new("gen_ai.operation.name", operation),
                KeyValue::new("gen_ai.provider.name", "lazaret"),
            ],
            model: None,
            id: None,
            usage: Usage::default(),
            first_token: None,
            longest: None,
            outcome: Outcome::Cancelled,
            listeners: Vec::new(),
        }
    }

    pub fn on_finish(&mut self, listener: impl FnOnce(&Finished) + Send + 'static) {
        self.listeners.push(Box::new(listener));
    }

    /// Only for a name that the fleet knows: a client could make any number of others.
    pub fn asks_for(&mut self, name: &str) {
        self.labels.push(KeyValue::new("gen_ai.request.model", name.to_owned()));
    }

    pub fn is_taken(&mut self, header: &Header, model: &str, begin_together: bool) {
        self.labels.push(KeyValue::new("gen_ai.response.model", model.to_owned()));
        (self.model, self.id) = (Some(model.into()), Some(header.id.clone()));
        self.usage.prompt_tokens = header.prompt_tokens;
        self.longest = begin_together.then_some(0);
    }

    /// One choice has gone from `before` to `now`.
    pub fn advances(&mut self, before: Usage, now: Usage) {
        let usage = &mut self.usage;
        usage.completion_tokens += now.completion_tokens.saturating_sub(before.completion_tokens);
        usage.reasoning_tokens += now.reasoning_tokens.saturating_sub(before.reasoning_tokens);
        let cached = now.cached_tokens.saturating_sub(before.cached_tokens);
        usage.cached_tokens = usage.cached_tokens.saturating_add(cached).min(usage.prompt_tokens);
        self.longest = self.longest.map(|longest| longest.max(now.completion_tokens));
        if self.first_token.is_none() && now.completion_tokens > 0 {
            self.first_token = Some(Instant::now());
        }
    }

    /// Gives what the whole answer came to.
    pub fn is_answered(&mut self) -> Usage {
        self.outcome = Outcome::Answered;
        self.usage
    }

    pub fn fails(&mut self, error: &ApiError) {
        self.outcome = Outcome::Failed(error.kind.http_status());
    }

    pub fn refuses(&mut self, error: &ApiError) {
        self.fails(error);
        self.responds(error.kind.http_status());
    }

    /// Says what status went out, which for a stream may be followed by a failure.
    pub fn responds(&self, status: u16) {
        self.trail.span.set(|| [KeyValue::new("http.response.status_code", i64::from(status))]);
    }

    fn measure(&self, ended: Instant) {
        let (instruments, labels) = (&self.trail.instruments, &self.labels);
        instruments.request_duration.record((ended - self.arrived).as_secs_f64(), labels);
        if let (Outcome::Answered, Some(first)) = (self.outcome, self.first_token) {
            instruments.time_to_first_token.record((first - self.arrived).as_secs_f64(), labels);
            if let Some(tokens @ 2..) = self.longest {
                let each = (ended - first).as_secs_f64() / f64::from(tokens - 1);
                instruments.time_per_output_token.record(each, labels);
            }
        }
        if let Some(model) = &self.model {
            let model = [KeyValue::new("model", model.clone())];
            instruments.prompt_tokens.add(self.usage.prompt_tokens.into(), &model);
            instruments.cached_tokens.add(self.usage.cached_tokens.into(), &model);
        }
    }

    fn end_span(&self) {
        let (span, usage) = (&self.trail.span, self.usage);
        span.set(|| {
            let tokens = |name, count: u32| KeyValue::new(name, i64::from(count));
            let taken = self.id.iter().flat_map(move |id| {
                [
                    KeyValue::new("gen_ai.response.id", id.clone()),
                    tokens("gen_ai.usage.input_tokens", usage.prompt_tokens),
                    tokens("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens),
                    tokens("gen_ai.usage.output_tokens", usage.completion_tokens),
                ]
            });
            self.labels.iter().cloned().chain(taken)
        });
        // By the conventions, a client's mistake is no error of a server's span.
        match self.outcome {
            Outcome::Failed(status @ 500..) => span.fail(status.to_string()),
            Outcome::Cancelled => span.event("cancelled", Vec::new()),
            Outcome::Answered | Outcome::Failed(_) => {}
        }
        span.end();
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let ended = Instant::now();
        self.end_span();
        let error = match self.outcome {
            Outcome::Answered => None,
            Outcome::Failed(status) => Some(status.to_string()),
            Outcome::Cancelled => Some("cancelled".into()),
        };
        tracing::debug!(
            target: "lazaret::requests",
            request_id = self.id,
            trace_id = self.trail.span.trace_id(),
            model = self.model,
            error,
            prompt_tokens = self.usage.prompt_tokens,
            cached_tokens = self.usage.cached_tokens,
            generated_tokens = self.usage.completion_tokens,
            seconds = (ended - self.arrived).as_secs_f64(),
            "a request ended"
        );
        self.labels.extend(error.map(|error| KeyValue::new("error.type", error)));
        self.measure(ended);
        let finished = Finished { usage: self.usage };
        self.listeners.drain(..).for_each(|listener| listener(&finished));
    }
}
