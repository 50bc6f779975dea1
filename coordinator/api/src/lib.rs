//! Text and wire formats, as pure functions: no socket, no clock and no randomness.
//!
//! A dialect, [`openai`] or [`anthropic`], reads a body into the one inner [`Request`]. A
//! [`TextModel`] turns that into tokens and a grammar, and a [`Transcriber`] turns the tokens drawn
//! into [`Event`]s, which the dialect's [`Reply`] writes. Of the workspace, this crate uses only
//! `lazaret-proto`'s messages.

pub mod anthropic;
mod error;
mod event;
mod family;
mod grammar;
mod json_scan;
pub mod limits;
mod model;
pub mod openai;
pub mod openapi;
mod output;
mod prompt;
mod request;
pub mod tokenize;
mod tools;
mod wire;

pub use error::{ApiError, ErrorKind};
pub use event::{Event, FinishReason, Header, Logprob, Reply, TokenLogprobs, Usage};
pub use grammar::InputGrammar;
pub use model::{CardError, Circumstances, Prepared, TextModel};
pub use output::Transcriber;
pub use request::{
    Completion, Conversation, Format, Input, Message, Prompt, Request, Role, Settings, ToolCall,
};
pub use tools::{Tool, ToolChoice, Tools};
