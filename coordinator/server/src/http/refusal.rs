//! Errors as HTTP responses.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use lazaret_api::{ApiError, openai};

pub(super) struct OpenAiError(pub ApiError);

impl IntoResponse for OpenAiError {
    fn into_response(self) -> Response {
        let kind = self.0.kind;
        let status = StatusCode::from_u16(kind.http_status());
        let retry = kind.retry_after_seconds().map(|seconds| [(RETRY_AFTER, seconds)]);
        let body = Json(openai::error_body(&self.0));
        (status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), retry, body).into_response()
    }
}
