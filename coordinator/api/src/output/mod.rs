//! From tokens to events: bytes, then whole characters, then stop strings.

mod pieces;
mod stop;
mod transcriber;

pub(crate) use pieces::Pieces;
pub(crate) use transcriber::Ending;
pub use transcriber::Transcriber;
