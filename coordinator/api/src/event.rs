//! The stream of events that every dialect translates from.

use std::sync::Arc;

use crate::ApiError;

/// What is known of an answer before its first token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// A dialect puts its own prefix before it.
    pub id: String,
    pub unix_seconds: u64,
    pub model: String,
    pub plan_hash: String,
    pub choices: u32,
}

/// Each choice has any number of `Text`s and then one `Finish`. One `End` follows them all.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Text { choice: u32, text: String, logprobs: Vec<TokenLogprobs> },
    Finish { choice: u32, reason: FinishReason },
    End(Usage),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FinishReason {
    EndToken,
    StopString(String),
    Length,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TokenLogprobs {
    pub drawn: Logprob,
    pub likeliest: Vec<Logprob>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Logprob {
    /// Not always whole characters.
    pub bytes: Arc<[u8]>,
    pub logprob: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
    pub completion_tokens: u32,
}

/// How a dialect writes one answer: as server-sent events, or as one JSON body.
pub trait Reply: Send + 'static {
    fn is_streamed(&self) -> bool;

    fn begin_stream(&mut self, header: &Header, out: &mut Vec<u8>);

    fn stream_event(&mut self, header: &Header, event: &Event, out: &mut Vec<u8>);

    /// Ends a stream whose status has already been sent.
    fn stream_error(&mut self, error: &ApiError, out: &mut Vec<u8>);

    fn whole(&self, header: &Header, events: &[Event]) -> Vec<u8>;
}
