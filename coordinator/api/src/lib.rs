//! Text and wire formats, as pure functions: no socket, no clock and no randomness.
//!
//! A dialect such as [`openai`] reads a body into the one inner [`Request`]. A [`TextModel`] turns
//! that into tokens, and a [`Transcriber`] turns the tokens drawn into [`Event`]s, which the
//! dialect's [`Reply`] writes. Of the workspace, this crate uses only `lazaret-proto`'s messages.

mod error;
mod event;
pub mod limits;
mod model;
pub mod openai;
mod output;
mod prompt;
mod request;

pub use error::{ApiError, ErrorKind};
pub use event::{Event, FinishReason, Header, Logprob, Reply, TokenLogprobs, Usage};
pub use model::{CardError, Circumstances, Prepared, TextModel};
pub use output::Transcriber;
pub use request::{Conversation, Message, Request, Role, Settings, ToolCall};
