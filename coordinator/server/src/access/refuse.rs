//! Turns a request away before its route, in the form that its sender reads.

use std::time::Duration;

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::{EXPECT, WWW_AUTHENTICATE};
use axum::response::Response;
use futures_util::StreamExt;
use lazaret_api::{ApiError, ErrorKind};

use crate::http::Dialect;

/// Closing on a body that is still coming resets the connection, and the sender may never read why.
const DRAIN_TIME: Duration = Duration::from_secs(1);

pub(crate) async fn refuse(request: Request, error: ApiError) -> Response {
    let is_unknown = error.kind == ErrorKind::Unauthenticated;
    let mut response = Dialect::of(&request).refusal(error);
    if is_unknown {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    // One that waits to be asked for its body is not asked.
    if !request.headers().contains_key(EXPECT) {
        let mut chunks = request.into_body().into_data_stream();
        let drained = async { while let Some(Ok(_)) = chunks.next().await {} };
        let _ = tokio::time::timeout(DRAIN_TIME, drained).await;
    }
    response
}
