//! Anthropic's dialect.

mod reply;
mod request;
mod signature;
mod turns;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::reply::MessagesReply;
pub(crate) use self::request::describe;
pub use self::request::{read_count, read_messages};
use crate::{ApiError, ErrorKind};

#[derive(Serialize, JsonSchema)]
pub struct TokenCount {
    pub input_tokens: usize,
}

#[derive(Serialize, JsonSchema)]
struct AnthropicError {
    r#type: &'static str,
    error: ErrorDetail,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct ErrorDetail {
    r#type: &'static str,
    message: String,
}

pub fn error_body(error: &ApiError) -> Value {
    let r#type = match error.kind {
        ErrorKind::Unauthenticated => "authentication_error",
        ErrorKind::Forbidden => "permission_error",
        ErrorKind::UnknownModel | ErrorKind::UnknownRoute => "not_found_error",
        ErrorKind::TooLarge => "request_too_large",
        ErrorKind::Overloaded => "rate_limit_error",
        ErrorKind::Unavailable => "overloaded_error",
        ErrorKind::Internal => "api_error",
        _ => "invalid_request_error",
    };
    let message = match error.kind {
        // Anthropic's own words, on which its agents know to compact.
        ErrorKind::ContextExceeded => format!("prompt is too long: {}", error.message),
        _ => error.message.clone(),
    };
    json!(AnthropicError { r#type: "error", error: ErrorDetail { r#type, message } })
}
