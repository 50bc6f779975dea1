//! The operator's routes for the store itself.

use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use lazaret_store::Ledger;
use serde_json::{Value, json};

use super::Refusal;
use crate::backup::{Backup, BackupError};
use crate::coordinator::Shared;
use crate::operator::{RECORDS_PATH, STORE_PATH, StoreReport};

const MOST_BACKUP_BYTES: usize = 256 << 20;

type Context = State<Arc<Shared>>;
type Body = Result<Json<Backup>, JsonRejection>;

pub(crate) fn routes() -> Router<Arc<Shared>> {
    let records = get(export)
        .post(async |shared: Context, body: Body| import(&shared, body, false).await)
        .put(async |shared: Context, body: Body| import(&shared, body, true).await)
        .layer(DefaultBodyLimit::max(MOST_BACKUP_BYTES));
    Router::new().route(STORE_PATH, get(status)).route(RECORDS_PATH, records)
}

async fn status(shared: Context) -> Json<StoreReport> {
    let ledger = &shared.roster.ledger;
    let company = ledger.company().borrow().clone();
    Json(StoreReport {
        place: ledger.place().into(),
        trouble: ledger.trouble().map(|error| error.cause()),
        records: ledger.view().keys("").filter(|(key, _)| *key != Ledger::HEAD).count(),
        is_leader: company.term.is_some(),
        coordinators: company.addresses,
    })
}

/// With the store out of reach this gives the coordinator's copy, which may be the last there is.
async fn export(shared: Context) -> Result<Json<Backup>, Refusal> {
    let roster = &shared.roster;
    if roster.ledger.trouble().is_none() {
        let _ = roster.save().await;
        let _ = shared.access.save_usage().await;
        let _ = roster.commit(|_| Ok::<_, BackupError>(())).await;
    }
    Ok(Json(Backup::of(&roster.ledger.view()).map_err(BackupError::from)?))
}

async fn import(shared: &Shared, body: Body, may_replace: bool) -> Result<Json<Value>, Refusal> {
    let Json(backup) = body?;
    let opened = shared.admission.check_import(&backup.records).await;
    opened.map_err(|why| BackupError::Invalid(why.to_string()))?;
    let restored = backup.restore(&shared.roster.ledger, may_replace).await;
    shared.roster.catch_up();
    Ok(restored.map(|()| Json(json!({})))?)
}

impl From<BackupError> for Refusal {
    fn from(error: BackupError) -> Self {
        let status = match error {
            BackupError::Invalid(_) => StatusCode::BAD_REQUEST,
            BackupError::Occupied { .. } => StatusCode::CONFLICT,
            BackupError::Store(_) | BackupError::Interrupted(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}
