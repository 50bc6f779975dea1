//! The HTTP routes. A dialect's route reads its body and hands the rest to [`respond`].

mod refusal;
mod respond;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{Method, Uri};
use axum::middleware::AddExtension;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use lazaret_api::{ApiError, ErrorKind, openai};
use lazaret_fleet::Fleet;
use serde_json::{Value, json};
use tower_layer::Layer;

use self::refusal::OpenAiError;
use self::respond::respond;
use crate::coordinator::Shared;
use crate::operator::{NODES_PATH, NodeReport};

pub(crate) fn routes(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(chat))
        .route("/v1/models", get(models))
        .route("/health", get(async || Json(json!({ "status": "ok" }))))
        .route("/ready", get(ready))
        .route(NODES_PATH, get(nodes))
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
pub(crate) fn from_peer(routes: Router, peer: SocketAddr) -> AddExtension<Router, SocketAddr> {
    Extension(peer).layer(routes)
}

async fn chat(State(shared): State<Arc<Shared>>, body: Body) -> Result<Response, OpenAiError> {
    respond(&shared, body, openai::read_chat).await.map_err(OpenAiError)
}

async fn models(State(shared): State<Arc<Shared>>) -> Json<Value> {
    Json(shared.roster.read(|fleet| {
        openai::model_list(
            fleet.models().map(|(name, model)| (name, model.context)),
            shared.started,
        )
    }))
}

async fn ready(State(shared): State<Arc<Shared>>) -> Result<Json<Value>, OpenAiError> {
    if !shared.roster.read(Fleet::is_ready) {
        return Err(OpenAiError(ApiError::new(ErrorKind::Unavailable, "No model is ready.")));
    }
    Ok(Json(json!({ "status": "ready" })))
}

async fn nodes(State(shared): State<Arc<Shared>>) -> Json<Vec<NodeReport>> {
    Json(shared.roster.reports())
}
