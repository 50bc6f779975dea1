//! Errors as HTTP responses, in each dialect's shape.

use axum::Json;
use axum::http::header::RETRY_AFTER;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use lazaret_api::{ApiError, ErrorKind, anthropic, openai};
use serde_json::Value;

use crate::admin::Refusal;

/// The shape of error that a request's sender reads, for those who refuse it before its route.
#[derive(Clone, Copy)]
pub(crate) enum Dialect {
    OpenAi,
    Anthropic,
    Admin,
}

pub(crate) struct OpenAiError(pub ApiError);

pub(super) struct AnthropicError(pub ApiError);

impl Dialect {
    /// Both SDKs list models at one path, and only Anthropic's names a version.
    pub fn of<B>(request: &Request<B>) -> Self {
        match request.uri().path() {
            path if path.starts_with("/admin/") => Self::Admin,
            path if path.starts_with("/v1/messages") => Self::Anthropic,
            _ if request.headers().contains_key("anthropic-version") => Self::Anthropic,
            _ => Self::OpenAi,
        }
    }

    pub fn refusal(self, error: ApiError) -> Response {
        match self {
            Self::OpenAi => OpenAiError(error).into_response(),
            Self::Anthropic => AnthropicError(error).into_response(),
            Self::Admin => Refusal(status(error.kind), error.message).into_response(),
        }
    }
}

impl IntoResponse for OpenAiError {
    fn into_response(self) -> Response {
        refusal(self.0.kind, openai::error_body(&self.0))
    }
}

impl IntoResponse for AnthropicError {
    fn into_response(self) -> Response {
        refusal(self.0.kind, anthropic::error_body(&self.0))
    }
}

fn refusal(kind: ErrorKind, body: Value) -> Response {
    let retry = kind.retry_after_seconds().map(|seconds| [(RETRY_AFTER, seconds)]);
    (status(kind), retry, Json(body)).into_response()
}

fn status(kind: ErrorKind) -> StatusCode {
    StatusCode::from_u16(kind.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}
