//! The operator's routes. Each that changes something has a method or a content type which a web
//! page cannot send to another site without asking first.

mod flags;
mod joining;
mod keys;
mod models;
mod store;

use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use lazaret_fleet::{Hold, HoldError, NameError, NodeName};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::coordinator::Shared;
use crate::nodes::CommandError;
use crate::operator::{Drill, INCIDENTS_PATH, IncidentReport, NODES_PATH, NodeReport};

/// Tells these routes' errors from those of whatever else is at an address.
pub(crate) const ERROR_TYPE: &str = "admin_error";

type Context = State<Arc<Shared>>;
type Answer<T> = Result<Json<T>, Refusal>;

pub(crate) struct Refusal(pub StatusCode, pub String);

#[derive(Deserialize)]
struct HoldBody {
    hold: Hold,
}

pub(crate) fn routes() -> Router<Arc<Shared>> {
    flags::routes()
        .merge(joining::routes())
        .merge(keys::routes())
        .merge(models::routes())
        .merge(store::routes())
        .route(NODES_PATH, get(async |shared: Context| Json(shared.roster.reports())))
        .route(&format!("{NODES_PATH}/{{name}}"), delete(forget))
        .route(&format!("{NODES_PATH}/{{name}}/hold"), put(hold).delete(release))
        .route(&format!("{NODES_PATH}/{{name}}/drills"), post(drill))
        .route(INCIDENTS_PATH, get(async |shared: Context| Json(shared.roster.incidents())))
        .route(&format!("{INCIDENTS_PATH}/{{id}}"), get(incident))
        .route("/admin/v1/traffic", get(async |it: Context| Json(it.roster.traffic.report())))
}

async fn hold(
    shared: Context,
    Path(name): Path<String>,
    body: Result<Json<HoldBody>, JsonRejection>,
) -> Answer<NodeReport> {
    let name = name.parse()?;
    shared.roster.hold(&name, body?.hold).await?;
    node(&shared, name)
}

async fn release(shared: Context, Path(name): Path<String>) -> Answer<NodeReport> {
    let name = name.parse()?;
    shared.roster.release(&name).await?;
    node(&shared, name)
}

async fn forget(shared: Context, Path(name): Path<String>) -> Answer<Value> {
    shared.roster.forget(&name.parse()?).await?;
    Ok(Json(json!({})))
}

async fn drill(
    shared: Context,
    Path(name): Path<String>,
    body: Result<Json<Drill>, JsonRejection>,
) -> Answer<Value> {
    let request = body?.0.request().map_err(|why| Refusal(StatusCode::BAD_REQUEST, why))?;
    shared.roster.drill(&name.parse()?, request).await?;
    Ok(Json(json!({})))
}

async fn incident(shared: Context, Path(id): Path<String>) -> Answer<IncidentReport> {
    let why = || format!("there is no incident {id:?}: `lazaret incidents` lists them");
    shared.roster.incident(&id).map(Json).ok_or_else(|| Refusal(StatusCode::NOT_FOUND, why()))
}

fn node(shared: &Shared, name: NodeName) -> Answer<NodeReport> {
    let found = shared.roster.reports().into_iter().find(|node| node.name == name.as_str());
    Ok(Json(found.ok_or(CommandError::Hold(HoldError::Unknown(name)))?))
}

impl From<CommandError> for Refusal {
    fn from(error: CommandError) -> Self {
        let status = match error {
            CommandError::Hold(HoldError::Unknown(_)) => StatusCode::NOT_FOUND,
            CommandError::Hold(HoldError::Linked(_)) => StatusCode::CONFLICT,
            CommandError::Refused { .. } => StatusCode::BAD_REQUEST,
            CommandError::Unreachable { .. } => StatusCode::BAD_GATEWAY,
            CommandError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

impl From<NameError> for Refusal {
    fn from(_: NameError) -> Self {
        Self(StatusCode::NOT_FOUND, "no node has that name: `lazaret nodes` lists them".into())
    }
}

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": { "type": ERROR_TYPE, "message": self.1 } })))
            .into_response()
    }
}
