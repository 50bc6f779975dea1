//! From a conversation to tokens: shield the client's text, render the template, encode.

mod concatenation;
mod encoder;
mod python_json;
mod python_text;
mod shield;
mod template;
mod tool_notes;

pub(crate) use encoder::Encoder;
pub(crate) use shield::{Author, unshielded};
pub(crate) use template::Template;
