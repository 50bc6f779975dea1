//! The HTTP routes. A dialect's route reads its body and hands the rest to [`respond`].

mod refusal;
mod respond;
mod text;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{Method, Uri};
use axum::middleware::AddExtension;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use lazaret_api::{ApiError, ErrorKind, Reply, Request, anthropic, openai, openapi};
use lazaret_fleet::Fleet;
use serde_json::{Value, json};
use tower_layer::Layer;

pub(crate) use self::refusal::Dialect;
use self::refusal::{AnthropicError, OpenAiError};
use self::respond::respond;
use crate::access::Caller;
use crate::coordinator::Shared;
use crate::peer::Peer;
use crate::telemetry::{self, Tally};

type Context = State<Arc<Shared>>;
type By = Extension<Caller>;

/// Translates a body to the inner request, and says how to write its answer.
type Read<R> = fn(&[u8]) -> Result<(Request, R), ApiError>;

pub(crate) fn routes(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/v1/chat/completions", answers(openai::read_chat, OpenAiError))
        .route("/v1/completions", answers(openai::read_completion, OpenAiError))
        .route("/v1/responses", answers(openai::read_responses, OpenAiError))
        .route("/v1/embeddings", answers(openai::read_embeddings, OpenAiError))
        .route("/v1/messages", answers(anthropic::read_messages, AnthropicError))
        .route("/v1/messages/count_tokens", post(text::count_tokens))
        .route("/v1/models", get(text::models))
        // A model's name may have a slash in it.
        .route("/v1/models/{*name}", get(text::model))
        .route("/tokenize", post(text::tokenize))
        .route("/detokenize", post(text::detokenize))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .route("/health", get(async || Json(json!({ "status": "ok" }))))
        .route("/ready", get(ready))
        .route("/metrics", get(telemetry::scrape))
        .merge(crate::admin::routes())
        .merge(crate::page::routes())
        .fallback(async |uri: Uri| {
            let message = format!("There is nothing at {}. The API is under /v1.", uri.path());
            OpenAiError(ApiError::new(ErrorKind::UnknownRoute, message))
        })
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            let message = format!("{} does not take {method}.", uri.path());
            OpenAiError(ApiError::new(ErrorKind::WrongMethod, message))
        })
        .with_state(shared)
}

/// Tells the requests of one connection where they come from.
pub(crate) fn from_peer(routes: Router, peer: Peer) -> AddExtension<Router, Peer> {
    Extension(peer).layer(routes)
}

fn answers<R: Reply, E: IntoResponse + 'static>(
    read: Read<R>,
    refuse: fn(ApiError) -> E,
) -> MethodRouter<Arc<Shared>> {
    post(async move |shared: Context, Extension(caller): By, request: axum::extract::Request| {
        let (head, body) = request.into_parts();
        let tally = Tally::begin(&shared.instruments, &head);
        respond(&shared, caller, tally, body, read).await.map_err(refuse)
    })
}

async fn ready(State(shared): State<Arc<Shared>>) -> Result<Json<Value>, OpenAiError> {
    if !shared.roster.read(Fleet::is_ready) {
        return Err(OpenAiError(ApiError::new(ErrorKind::Unavailable, "No model is ready.")));
    }
    Ok(Json(json!({ "status": "ready" })))
}
