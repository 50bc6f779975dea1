//! From tokens to events: bytes, whole characters, reasoning, stop strings, and then calls.
//!
//! The parsers of reasoning and calls take one character at a time, so what they find cannot
//! depend on how the text was cut into tokens.

mod calls;
mod lookout;
mod pieces;
mod reasoning;
mod stop;
mod transcriber;

pub(crate) use calls::CallRules;
pub(crate) use pieces::Pieces;
pub(crate) use transcriber::Reading;
pub use transcriber::Transcriber;
