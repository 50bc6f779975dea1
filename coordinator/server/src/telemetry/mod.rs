//! What a coordinator tells of itself and its fleet: traces, metrics and the webhook.
//!
//! No label or attribute holds anything that a client wrote, except a model's name that is served.

mod gauges;
mod instruments;
mod leg;
mod news;
mod survey;
mod tally;
mod webhook;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::IntoResponse;
use lazaret_telemetry::PROMETHEUS_TYPE;
use opentelemetry::KeyValue;

pub(crate) use self::instruments::Instruments;
pub(crate) use self::leg::{Leg, Trail};
pub(crate) use self::tally::Tally;
pub use self::webhook::{Webhook, WebhookError};
use crate::coordinator::Shared;

/// Adds the fleet's state to the metrics at once, and gives the work of the webhook, if any.
pub(crate) fn watch_fleet(shared: Arc<Shared>) -> impl Future<Output = ()> {
    gauges::observe(shared.instruments.metrics.meter(), &shared.roster);
    async move {
        if let Some(webhook) = shared.config.webhook.clone() {
            webhook.run(shared.roster.clone(), shared.instruments.clone()).await;
        }
    }
}

pub(crate) async fn scrape(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let text = tokio::task::spawn_blocking(move || shared.instruments.metrics.scrape()).await;
    let failed = |_| axum::http::StatusCode::INTERNAL_SERVER_ERROR;
    text.map(|text| ([("content-type", PROMETHEUS_TYPE)], text)).map_err(failed)
}

/// It goes outside every guard, since those refuse requests that no [`Tally`] sees.
pub(crate) fn count_refusals(routes: Router, instruments: Arc<Instruments>) -> Router {
    let count =
        async |State(instruments): State<Arc<Instruments>>, request: Request, next: Next| {
            let response = next.run(request).await;
            let status = i64::from(response.status().as_u16());
            if status >= 400 {
                instruments.refusals.add(1, &[KeyValue::new("status", status)]);
            }
            response
        };
    routes.layer(from_fn_with_state(instruments, count))
}
