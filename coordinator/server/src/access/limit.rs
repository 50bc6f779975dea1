//! The layer that holds a key to its quota, and counts its requests.

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::Method;
use axum::http::header::RETRY_AFTER;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;
use lazaret_api::{ApiError, ErrorKind};
use lazaret_fleet::Exceeded;

use super::need::Need;
use super::refuse::refuse;
use super::{Caller, Role};

/// Listing the models is free, and so are the operator's routes: no quota can hold up the brake.
pub(super) async fn hold_to_quota(request: Request, next: Next) -> Response {
    let is_work = request.method() == Method::POST
        && Need::of(request.uri().path()) == Need::Key(Role::Client);
    let key = request.extensions().get::<Caller>().and_then(|caller| caller.0.clone());
    let Some(key) = key.filter(|_| is_work) else { return next.run(request).await };
    let permit = match key.account.admit(key.terms.quota) {
        Ok(permit) => permit,
        Err(exceeded) => return too_many(request, exceeded).await,
    };
    let response = next.run(request).await;
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    // A stream is still at work, so its body keeps the place.
    response.map(|body| {
        Body::from_stream(body.into_data_stream().inspect(move |_| {
            let _held = &permit;
        }))
    })
}

async fn too_many(request: Request, exceeded: Exceeded) -> Response {
    let (most, what, wait) = match exceeded {
        Exceeded::Requests(most, wait) => (most, "requests a minute", Some(wait)),
        Exceeded::Tokens(most, wait) => (most, "tokens a minute", Some(wait)),
        Exceeded::Concurrency(most) => (most, "requests at once", None),
    };
    let seconds = wait.map_or(1, |wait| wait.as_secs_f64().ceil() as u64);
    let message = format!("This key's limit on {what} is {most}. Try again in {seconds} s.");
    let mut response = refuse(request, ApiError::new(ErrorKind::Overloaded, message)).await;
    response.headers_mut().insert(RETRY_AFTER, seconds.into());
    response
}
