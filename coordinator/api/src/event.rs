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
    /// Of all the prompts together.
    pub choices: u32,
    pub prompt_tokens: u32,
}

/// Each choice has any number of the others and then one `Finish`. One `End` follows them all.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The prompt itself, before anything else. Nothing predicts its `first` token.
    Echo {
        choice: u32,
        text: String,
        first: Arc<[u8]>,
        logprobs: Vec<TokenLogprobs>,
    },
    Reasoning {
        choice: u32,
        text: String,
    },
    /// `logprobs` covers every token, so one that is reasoning or part of a call has no `text`.
    Text {
        choice: u32,
        text: String,
        logprobs: Vec<TokenLogprobs>,
    },
    /// `index` counts the choice's calls.
    Call {
        choice: u32,
        index: u32,
        name: String,
    },
    /// More of the JSON text of the last call's arguments.
    Arguments {
        choice: u32,
        index: u32,
        text: String,
    },
    Embedding {
        choice: u32,
        vector: Vec<f32>,
    },
    Finish {
        choice: u32,
        reason: FinishReason,
    },
    End(Usage),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FinishReason {
    EndToken,
    /// The model has made its calls, and waits for their results.
    ToolCalls,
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
    /// How many of `completion_tokens` came before the answer proper.
    pub reasoning_tokens: u32,
}

/// How a dialect writes one answer: as server-sent events, or as one JSON body.
pub trait Reply: Send + 'static {
    fn is_streamed(&self) -> bool {
        false
    }

    fn begin_stream(&mut self, _header: &Header, _out: &mut Vec<u8>) {}

    fn stream_event(&mut self, _header: &Header, _event: &Event, _out: &mut Vec<u8>) {}

    /// Ends a stream whose status has already been sent.
    fn stream_error(&mut self, _header: &Header, _error: &ApiError, _out: &mut Vec<u8>) {}

    fn whole(self, header: &Header, events: &[Event]) -> Vec<u8>;
}

impl Event {
    /// `None` for the end of them all.
    pub fn choice(&self) -> Option<u32> {
        match *self {
            Self::Echo { choice, .. }
            | Self::Reasoning { choice, .. }
            | Self::Text { choice, .. }
            | Self::Call { choice, .. }
            | Self::Arguments { choice, .. }
            | Self::Embedding { choice, .. }
            | Self::Finish { choice, .. } => Some(choice),
            Self::End(_) => None,
        }
    }
}

impl Header {
    /// Unique among all answers, and within the 40 characters that OpenAI allows.
    pub(crate) fn call_id(&self, prefix: &str, choice: u32, index: u32) -> String {
        format!("{prefix}_{:.20}{choice:02x}{index:02x}", self.id)
    }
}
