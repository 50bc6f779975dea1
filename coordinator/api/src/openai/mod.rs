//! OpenAI's dialect.

mod chat_reply;
mod chat_request;
mod completions;
mod constraints;
mod embeddings;
mod messages;
mod models;
mod responses;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::chat_reply::ChatReply;
pub(crate) use self::chat_request::ChatFields;
pub use self::chat_request::read_chat;
pub use self::completions::{CompletionReply, read_completion};
pub use self::embeddings::{EmbeddingsReply, read_embeddings};
pub use self::models::{ModelEntry, ModelList};
pub use self::responses::{ResponsesReply, read_responses};
use crate::openapi::Document;
use crate::{ApiError, ErrorKind};

#[derive(Serialize, JsonSchema)]
pub(crate) struct OpenAiError<'a> {
    error: ErrorDetail<'a>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct ErrorDetail<'a> {
    message: &'a str,
    r#type: &'static str,
    param: Option<&'a str>,
    code: &'static str,
}

pub fn error_body(error: &ApiError) -> Value {
    let (r#type, code) = match error.kind {
        ErrorKind::Invalid => ("invalid_request_error", "invalid_value"),
        ErrorKind::Unsupported => ("invalid_request_error", "unsupported_parameter"),
        ErrorKind::ContextExceeded => ("invalid_request_error", "context_length_exceeded"),
        ErrorKind::Unauthenticated => ("authentication_error", "invalid_api_key"),
        ErrorKind::Forbidden => ("permission_error", "permission_denied"),
        ErrorKind::UnknownModel => ("invalid_request_error", "model_not_found"),
        ErrorKind::UnknownRoute => ("invalid_request_error", "unknown_url"),
        ErrorKind::WrongMethod => ("invalid_request_error", "method_not_allowed"),
        ErrorKind::TimedOut => ("invalid_request_error", "request_timeout"),
        ErrorKind::TooLarge => ("invalid_request_error", "request_too_large"),
        ErrorKind::Poisonous => ("invalid_request_error", "request_faults_engine"),
        ErrorKind::Overloaded => ("rate_limit_error", "rate_limit_exceeded"),
        ErrorKind::Unavailable => ("server_error", "service_unavailable"),
        ErrorKind::Internal => ("server_error", "internal_error"),
    };
    let (message, param) = (&error.message, error.param.as_deref());
    json!(OpenAiError { error: ErrorDetail { message, r#type, param, code } })
}

pub(crate) fn describe(document: &mut Document) {
    chat_request::describe(document);
    completions::describe(document);
    responses::describe(document);
    embeddings::describe(document);
    document.route("get", "/v1/models", "The models being served").gives::<ModelList>();
    document.route("get", "/v1/models/{id}", "One model").gives::<ModelEntry>();
}
