//! The routes for flags and rollouts.

use std::sync::Arc;

use axum::extract::Path;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use lazaret_fleet::flags::{Author, Change, UndoError};
use lazaret_fleet::rollout::{Proposal, StartError};

use super::{Answer, Context, Refusal};
use crate::coordinator::Shared;
use crate::nodes::FlagsError;
use crate::operator::{
    Amendment, AmendmentReport, FLAGS_PATH, ROLLOUTS_PATH, RolloutReport, Steer,
};

type Body<T> = Result<Json<T>, JsonRejection>;

pub(super) fn routes() -> Router<Arc<Shared>> {
    let mut routes = Router::new()
        .route(FLAGS_PATH, get(async |shared: Context| Json(shared.roster.flags())))
        .route(&format!("{FLAGS_PATH}/changes"), get(log).post(amend))
        .route(ROLLOUTS_PATH, get(rollouts).post(start))
        .route(&format!("{ROLLOUTS_PATH}/{{id}}"), get(rollout));
    for how in [Steer::Pause, Steer::Resume, Steer::Abort] {
        let path = format!("{ROLLOUTS_PATH}/{{id}}/{}", how.verb());
        routes = routes.route(&path, post(move |shared, id, body| steer(shared, id, body, how)));
    }
    routes
}

async fn log(shared: Context) -> Answer<Vec<Change>> {
    Ok(Json(shared.roster.flag_log()?))
}

async fn amend(shared: Context, body: Body<Amendment>) -> Answer<AmendmentReport> {
    Ok(Json(shared.roster.amend_flags(body?.0).await?))
}

async fn rollouts(shared: Context) -> Answer<Vec<RolloutReport>> {
    Ok(Json(shared.roster.rollouts()?))
}

async fn rollout(shared: Context, Path(id): Path<String>) -> Answer<RolloutReport> {
    Ok(Json(shared.roster.rollout(&id)?))
}

async fn start(shared: Context, body: Body<Proposal>) -> Answer<RolloutReport> {
    Ok(Json(shared.roster.start_rollout(body?.0).await?))
}

async fn steer(
    shared: Context,
    Path(id): Path<String>,
    body: Body<Author>,
    how: Steer,
) -> Answer<RolloutReport> {
    Ok(Json(shared.roster.steer_rollout(&id, how, body?.0).await?))
}

impl From<FlagsError> for Refusal {
    fn from(error: FlagsError) -> Self {
        use FlagsError::*;
        let status = match error {
            Kernel(_) | Selector(_) | Invalid(_) => StatusCode::BAD_REQUEST,
            NoRule { .. } | NoRollout(_) | Undo(UndoError::Unknown(_)) => StatusCode::NOT_FOUND,
            Start(StartError::NoMatch(_)) => StatusCode::NOT_FOUND,
            Undo(_) | Start(_) | WrongState { .. } => StatusCode::CONFLICT,
            Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}
