//! Errors as HTTP responses, in each dialect's shape.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use lazaret_api::{ApiError, ErrorKind, anthropic, openai};
use serde_json::Value;

pub(crate) struct OpenAiError(pub ApiError);

pub(super) struct AnthropicError(pub ApiError);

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
    let status = StatusCode::from_u16(kind.http_status());
    let retry = kind.retry_after_seconds().map(|seconds| [(RETRY_AFTER, seconds)]);
    (status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), retry, Json(body)).into_response()
}
