//! `GET /health` and `GET /ready`, for a kubelet or another supervisor that has no certificate.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use lazaret_proto::{HoldingStage, ModelState, NodeStatus, Standing};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const MOST_CONNECTIONS: usize = 64;
const CONNECTION_TIME: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Anyone may ask, so the reason names no model and no coordinator.
type Readiness = Result<(), &'static str>;

pub(crate) async fn answer_probes(
    listener: Option<TcpListener>,
    look: impl Fn() -> Readiness,
) -> Infallible {
    let Some(listener) = listener else { return std::future::pending().await };
    let mut connections = JoinSet::new();
    loop {
        if connections.len() == MOST_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((socket, _)) => drop(connections.spawn(answer(socket, look()))),
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn answer(socket: TcpStream, readiness: Readiness) {
    let ready = match readiness {
        Ok(()) => (StatusCode::OK, "ready"),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
    };
    let routes = Router::new().route("/health", get("alive")).route("/ready", get(ready));
    let mut builder = Builder::new(TokioExecutor::new()).http1_only();
    builder.http1().keep_alive(false);
    let service = TowerToHyperService::new(routes);
    let _ = timeout(CONNECTION_TIME, builder.serve_connection(TokioIo::new(socket), service)).await;
}

/// A rolling upgrade waits for this before it stops the next node. One with nothing to run is
/// ready, since it keeps no model short.
pub(crate) fn readiness(is_linked: bool, status: &NodeStatus) -> Readiness {
    let mut holdings = status.depot.iter().flat_map(|depot| &depot.holdings);
    let mut healths = status.models.iter().filter_map(|model| model.health.as_ref());
    if !is_linked {
        Err("it has no link to a coordinator")
    } else if status.models.iter().any(|model| model.state() != ModelState::Ready)
        || holdings.any(|it| !matches!(it.stage(), HoldingStage::Held | HoldingStage::Unloading))
    {
        Err("a model is not loaded")
    } else if healths.any(|health| matches!(health.standing(), Standing::Suspect | Standing::Out)) {
        Err("a model has a fault")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use lazaret_proto::{DepotStatus, Health, Holding, ModelStatus};

    use super::*;

    #[test]
    fn a_node_is_ready_once_it_is_linked_and_all_that_it_was_given_is_loaded_and_sound() {
        let running = |state: ModelState, standing: Standing| {
            let health = Some(Health { standing: standing.into(), ..Health::default() });
            let model = ModelStatus { state: state.into(), health, ..ModelStatus::default() };
            NodeStatus { models: vec![model], ..NodeStatus::default() }
        };
        let holding = |stage: HoldingStage| {
            let holdings = vec![Holding { stage: stage.into(), ..Holding::default() }];
            let depot = Some(DepotStatus { holdings, ..DepotStatus::default() });
            NodeStatus { depot, ..NodeStatus::default() }
        };
        for (status, is_ready) in [
            (NodeStatus::default(), true),
            (running(ModelState::Ready, Standing::Healthy), true),
            (running(ModelState::Ready, Standing::Probation), true),
            (running(ModelState::Ready, Standing::Suspect), false),
            (running(ModelState::Ready, Standing::Out), false),
            (running(ModelState::Loading, Standing::Healthy), false),
            (holding(HoldingStage::Held), true),
            (holding(HoldingStage::Copying), false),
            (holding(HoldingStage::Failed), false),
        ] {
            assert_eq!(readiness(true, &status).is_ok(), is_ready, "{status:?}");
            assert!(readiness(false, &status).is_err());
        }
    }
}
