//! The routes for flags and rollouts.

use std::sync::Arc;

use axum::extract::Path;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use lazaret_fleet::flags::{Author, Change, UndoError};
use lazaret_fleet::rollout::{Proposal, StartError};

use super::{Answer, Context, Refusal};
use crate::access::Caller;
use crate::coordinator::Shared;
use crate::nodes::FlagsError;
use crate::operator::{
    Amendment, AmendmentReport, FLAGS_PATH, ROLLOUTS_PATH, RolloutReport, Steer,
};

type Body<T> = Result<Json<T>, JsonRejection>;
type By = Extension<Caller>;

pub(super) fn routes() -> Router<Arc<Shared>> {
    let mut routes = Router::new()
        .route(FLAGS_PATH, get(async |shared: Context| Json(shared.roster.flags())))
        .route(&format!("{FLAGS_PATH}/changes"), get(log).post(amend))
        .route(ROLLOUTS_PATH, get(rollouts).post(start))
        .route(&format!("{ROLLOUTS_PATH}/{{id}}"), get(rollout));
    for how in [Steer::Pause, Steer::Resume, Steer::Abort] {
        let path = format!("{ROLLOUTS_PATH}/{{id}}/{}", how.verb());
        let steer = move |shared, by, id, body| steer(shared, by, id, body, how);
        routes = routes.route(&path, post(steer));
    }
    routes
}

async fn log(shared: Context) -> Answer<Vec<Change>> {
    Ok(Json(shared.roster.flag_log()?))
}

async fn amend(shared: Context, by: By, body: Body<Amendment>) -> Answer<AmendmentReport> {
    let Json(mut amendment) = body?;
    by.sign(&mut amendment.author);
    Ok(Json(shared.roster.amend_flags(amendment).await?))
}

async fn rollouts(shared: Context) -> Answer<Vec<RolloutReport>> {
    Ok(Json(shared.roster.rollouts()?))
}

async fn rollout(shared: Context, Path(id): Path<String>) -> Answer<RolloutReport> {
    Ok(Json(shared.roster.rollout(&id)?))
}

async fn start(shared: Context, by: By, body: Body<Proposal>) -> Answer<RolloutReport> {
    let Json(mut proposal) = body?;
    by.sign(&mut proposal.author);
    Ok(Json(shared.roster.start_rollout(proposal).await?))
}

async fn steer(
    shared: Context,
    by: By,
    Path(id): Path<String>,
    body: Body<Author>,
    how: Steer,
) -> Answer<RolloutReport> {
    let Json(mut author) = body?;
    by.sign(&mut author);
    Ok(Json(shared.roster.steer_rollout(&id, how, author).await?))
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
