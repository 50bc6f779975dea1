//! The metrics that are recorded as things happen.

use lazaret_telemetry::Metrics;
use opentelemetry::metrics::{Counter, Histogram};

// The boundaries that the semantic conventions advise, with more below 10 ms, where a small model on
// a GPU does all its work, and a few at the top, for long prompts and long answers.
const REQUEST_SECONDS: &[f64] = &[
    0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48,
    40.96, 81.92, 163.84, 327.68, 655.36,
];
const FIRST_TOKEN_SECONDS: &[f64] = &[
    0.001, 0.0025, 0.005, 0.0075, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5,
    5.0, 7.5, 10.0, 20.0, 40.0, 80.0,
];
const TOKEN_SECONDS: &[f64] = &[
    0.0005, 0.001, 0.0015, 0.002, 0.003, 0.004, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.075,
    0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5,
];

pub(crate) struct Instruments {
    pub metrics: Metrics,
    pub(super) request_duration: Histogram<f64>,
    pub(super) time_to_first_token: Histogram<f64>,
    pub(super) time_per_output_token: Histogram<f64>,
    pub(super) queue_duration: Histogram<f64>,
    pub(super) prompt_tokens: Counter<u64>,
    pub(super) cached_tokens: Counter<u64>,
    pub(super) generated_tokens: Counter<u64>,
    pub(super) failovers: Counter<u64>,
    pub(super) refusals: Counter<u64>,
    pub(super) webhook_posts: Counter<u64>,
}

impl Instruments {
    pub fn new(metrics: Metrics) -> Self {
        let meter = metrics.meter();
        let seconds = |name: &'static str, bounds: &[f64], help: &'static str| {
            let histogram = meter.f64_histogram(name).with_unit("s").with_description(help);
            histogram.with_boundaries(bounds.into()).build()
        };
        let counter = |name: &'static str, help: &'static str| {
            meter.u64_counter(name).with_description(help).build()
        };
        Self {
            request_duration: seconds(
                "gen_ai.server.request.duration",
                REQUEST_SECONDS,
                "From a request's arrival to its last token, or to its failure.",
            ),
            time_to_first_token: seconds(
                "gen_ai.server.time_to_first_token",
                FIRST_TOKEN_SECONDS,
                "From a request's arrival to its first token, for those that succeeded.",
            ),
            time_per_output_token: seconds(
                "gen_ai.server.time_per_output_token",
                TOKEN_SECONDS,
                "The mean time of a token after the first, for requests that succeeded.",
            ),
            queue_duration: seconds(
                "lazaret.queue.duration",
                FIRST_TOKEN_SECONDS,
                "How long requests waited on a node before it began them.",
            ),
            prompt_tokens: counter("lazaret.prompt_tokens", "Tokens in the prompts taken."),
            cached_tokens: counter(
                "lazaret.cached_tokens",
                "Prompt tokens found in a prefix cache.",
            ),
            generated_tokens: counter("lazaret.generated_tokens", "Tokens drawn for clients."),
            failovers: counter("lazaret.failovers", "Answers that a node failed to finish."),
            refusals: counter("lazaret.http.refusals", "Responses with a status of 400 or more."),
            webhook_posts: counter("lazaret.webhook.posts", "Tries at delivering an event."),
            metrics,
        }
    }
}
