//! OpenAI's dialect.

mod chat_reply;
mod chat_request;
mod fields;
mod messages;

pub use chat_reply::ChatReply;
pub use chat_request::read_chat;
use serde_json::{Value, json};

use crate::{ApiError, ErrorKind};

pub fn error_body(error: &ApiError) -> Value {
    let (kind, code) = match error.kind {
        ErrorKind::Invalid => ("invalid_request_error", "invalid_value"),
        ErrorKind::Unsupported => ("invalid_request_error", "unsupported_parameter"),
        ErrorKind::ContextExceeded => ("invalid_request_error", "context_length_exceeded"),
        ErrorKind::UnknownModel => ("invalid_request_error", "model_not_found"),
        ErrorKind::UnknownRoute => ("invalid_request_error", "unknown_url"),
        ErrorKind::WrongMethod => ("invalid_request_error", "method_not_allowed"),
        ErrorKind::TooLarge => ("invalid_request_error", "request_too_large"),
        ErrorKind::Overloaded => ("rate_limit_error", "rate_limit_exceeded"),
        ErrorKind::Unavailable => ("server_error", "service_unavailable"),
        ErrorKind::Internal => ("server_error", "internal_error"),
    };
    json!({ "error": { "message": error.message, "type": kind, "param": error.param, "code": code } })
}

/// Takes each model's name and usable context.
pub fn model_list<'a>(models: impl Iterator<Item = (&'a str, u32)>, unix_seconds: u64) -> Value {
    let entries = models.map(|(name, context)| {
        json!({
            "id": name,
            "object": "model",
            "created": unix_seconds,
            "owned_by": "lazaret",
            // OpenAI gives no context size, and clients look for it under either name.
            "context_length": context,
            "max_model_len": context,
        })
    });
    json!({ "object": "list", "data": entries.collect::<Value>() })
}
