//! The operator's routes for the join token and the nodes' certificates.

use std::sync::Arc;

use axum::extract::Path;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use serde::de::IgnoredAny;

use super::{Answer, Context, Refusal};
use crate::admission::AdmissionError;
use crate::coordinator::Shared;
use crate::operator::{CERTIFICATES_PATH, CertifiedNode, Invitation, NODES_PATH, TOKEN_PATH};

pub(crate) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route(TOKEN_PATH, get(invitation).post(rotate))
        .route(CERTIFICATES_PATH, get(certified))
        .route(&format!("{NODES_PATH}/{{name}}/revocation"), put(revoke).delete(readmit))
}

async fn invitation(shared: Context) -> Answer<Invitation> {
    Ok(Json(shared.admission.invitation()?))
}

async fn certified(shared: Context) -> Answer<Vec<CertifiedNode>> {
    Ok(Json(shared.admission.certified()?))
}

async fn rotate(
    shared: Context,
    body: Result<Json<IgnoredAny>, JsonRejection>,
) -> Answer<Invitation> {
    let Json(IgnoredAny) = body?;
    shared.admission.rotate_token().await?;
    invitation(shared).await
}

async fn revoke(shared: Context, Path(name): Path<String>) -> Answer<Vec<CertifiedNode>> {
    shared.admission.revoke(&name.parse()?).await?;
    certified(shared).await
}

async fn readmit(shared: Context, Path(name): Path<String>) -> Answer<Vec<CertifiedNode>> {
    shared.admission.readmit(&name.parse()?).await?;
    certified(shared).await
}

impl From<AdmissionError> for Refusal {
    fn from(error: AdmissionError) -> Self {
        let status = match error {
            AdmissionError::NotCertified(_) => StatusCode::NOT_FOUND,
            AdmissionError::NoAuthority
            | AdmissionError::OwnNode(_)
            | AdmissionError::NotRevoked(_) => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}
