//! What the engine says of a request: `Started`, its tokens, then `Finished`. A request with nothing
//! to draw has only `Finished`, and a cancelled one just falls silent.

use lazaret_backend::Sampled;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// It has left the queue, and this much of its prompt was in the prefix cache.
    Started {
        cached_tokens: usize,
    },
    Token(Sampled),
    Finished(Finish),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finish {
    /// The last token was an end token.
    EndToken,
    /// It reached `max_tokens`, or the end of the context.
    Length,
}
