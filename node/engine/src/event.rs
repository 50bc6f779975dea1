//! What the engine says of a request: these events, in the order in which they are listed. A
//! request with nothing to compute has only `Finished`, and a cancelled one just falls silent.

use std::ops::Range;
use std::time::Duration;

use lazaret_backend::{Role, Sampled};
use serde::{Deserialize, Serialize};

use crate::{Refusal, RequestId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// It has a grammar, which is sound, and it has joined the queue.
    Compiled,
    /// It has left the queue, and this much of its prompt was in the prefix cache.
    Started {
        cached_tokens: usize,
    },
    /// The next of the prompt's tokens that were to be scored.
    Scores(Vec<Sampled>),
    Embedding(Vec<f32>),
    Token(Sampled),
    Finished(Finish),
    /// Its grammar could not be compiled, or could not be followed any further.
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finish {
    /// The last token was an end token.
    EndToken,
    /// It reached `max_tokens`, or the end of the context.
    Length,
}

/// What a step ran, and how long the device spent on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepTime {
    pub role: Role,
    /// The positions that each request had in it.
    pub spans: Vec<(RequestId, Range<usize>)>,
    pub took: Duration,
}

impl StepTime {
    pub fn rows(&self) -> usize {
        self.spans.iter().map(|(_, positions)| positions.len()).sum()
    }

    /// The length of its longest sequence.
    pub fn depth(&self) -> usize {
        self.spans.iter().map(|(_, positions)| positions.end).max().unwrap_or(0)
    }
}
