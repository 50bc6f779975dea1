//! The routes for the fleet's models. A name goes in the body, since it may hold any character.

use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use lazaret_fleet::stowage::AmendError;
use serde::Deserialize;

use super::{Answer, Context, Refusal};
use crate::coordinator::Shared;
use crate::nodes::ModelsError;
use crate::operator::{Addition, FleetModelReport, MODELS_PATH, PruneReport, RemovalReport};

type Body<T> = Result<Json<T>, JsonRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RemoveBody {
    name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PruneBody {
    #[serde(default)]
    dry_run: bool,
}

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route(MODELS_PATH, get(async |shared: Context| Json(shared.roster.models())).post(add))
        .route(&format!("{MODELS_PATH}/remove"), post(remove))
        .route(&format!("{MODELS_PATH}/prune"), post(prune))
}

async fn add(shared: Context, body: Body<Addition>) -> Answer<FleetModelReport> {
    Ok(Json(shared.roster.add_model(body?.0).await?))
}

async fn remove(shared: Context, body: Body<RemoveBody>) -> Answer<RemovalReport> {
    Ok(Json(shared.roster.remove_model(&body?.name).await?))
}

async fn prune(shared: Context, body: Body<PruneBody>) -> Answer<Vec<PruneReport>> {
    Ok(Json(shared.roster.prune_models(body?.dry_run).await))
}

impl From<ModelsError> for Refusal {
    fn from(error: ModelsError) -> Self {
        use ModelsError::*;
        let status = match error {
            Invalid(_) | Unusable { .. } | Amend(AmendError::Name | AmendError::Zero) => {
                StatusCode::BAD_REQUEST
            }
            NotFound(_) | Amend(AmendError::Unknown(_)) => StatusCode::NOT_FOUND,
            Amend(_) | NoNode | Ambiguous { .. } => StatusCode::CONFLICT,
            Unreachable { .. } => StatusCode::BAD_GATEWAY,
            Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}
