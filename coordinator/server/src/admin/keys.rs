//! The routes for keys.

use std::sync::Arc;

use axum::extract::Path;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::routing::{get, patch, post};
use axum::{Extension, Json, Router};
use serde_json::{Map, Value};

use super::{Answer, Context, Refusal};
use crate::access::{Caller, KeyError, KeyName};
use crate::coordinator::Shared;
use crate::operator::{IssuedKey, KEYS_PATH, KeyReport, NewKey};

type Body<T> = Result<Json<T>, JsonRejection>;
type By = Extension<Caller>;

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route(KEYS_PATH, get(list).post(create))
        .route(&format!("{KEYS_PATH}/{{name}}"), patch(set).delete(revoke))
        .route(&format!("{KEYS_PATH}/{{name}}/rotate"), post(rotate))
}

async fn list(shared: Context) -> Answer<Vec<KeyReport>> {
    Ok(Json(shared.access.keys()?))
}

async fn create(shared: Context, by: By, body: Body<NewKey>) -> Answer<IssuedKey> {
    Ok(Json(shared.access.create(body?.0, &by).await?))
}

async fn set(
    shared: Context,
    by: By,
    name: Path<String>,
    body: Body<Map<String, Value>>,
) -> Answer<KeyReport> {
    Ok(Json(shared.access.set(&named(&name)?, &body?.0, &by).await?))
}

async fn revoke(shared: Context, by: By, name: Path<String>) -> Answer<KeyReport> {
    Ok(Json(shared.access.revoke(&named(&name)?, &by).await?))
}

async fn rotate(shared: Context, by: By, name: Path<String>) -> Answer<IssuedKey> {
    Ok(Json(shared.access.rotate(&named(&name)?, &by).await?))
}

fn named(text: &str) -> Result<KeyName, Refusal> {
    text.parse().map_err(|why: &str| Refusal(StatusCode::NOT_FOUND, why.into()))
}

impl From<KeyError> for Refusal {
    fn from(error: KeyError) -> Self {
        let status = match error {
            KeyError::Invalid(_) => StatusCode::BAD_REQUEST,
            KeyError::Unknown(_) => StatusCode::NOT_FOUND,
            KeyError::Revoked(_) | KeyError::Taken(_) | KeyError::NoAdmin => StatusCode::CONFLICT,
            KeyError::Secret(_) | KeyError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}
