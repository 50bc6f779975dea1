//! A whole node, from its first listening socket to its last answer.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lazaret_hub::HubError;
use lazaret_loader::Options;
use lazaret_proto::{AddressError, Hello, Identity, NodeStatus, OLDEST_PROTOCOL, PROTOCOL};
use lazaret_trust::{Credentials, CredentialsError, JoinToken};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::transport::Endpoint;
use tracing::warn;

use crate::depot::Depot;
use crate::health::Exchange;
use crate::home::Home;
use crate::join::Membership;
use crate::lanes::Lanes;
use crate::probes::{answer_probes, readiness};
use crate::process::forbid_core_dumps;
use crate::sensors::watch_sensors;
use crate::service::Service;

/// Where a node listens when a coordinator is on another machine.
const DEFAULT_PORT: u16 = 8081;

/// How long running answers have to finish, once the node is told to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// How long their last replies then have to leave.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// By default the host's name, with a number if another node here has that.
    pub name: Option<String>,
    /// For the fleet's rules to select by.
    pub labels: BTreeMap<String, String>,
    pub models: Vec<ServedModel>,
    /// Coordinators' HTTP addresses.
    pub join: Vec<String>,
    /// Needed until the node has a certificate, if its fleet gives them.
    pub token: Option<JoinToken>,
    /// Its coordinator is known to give no certificates, so one that it has kept is not used.
    pub is_in_clear: bool,
    /// By default any loopback port, or a fixed one on all addresses if a coordinator is remote.
    pub listen: Option<SocketAddr>,
    /// The `HOST[:PORT]` that coordinators are to dial, if it is not where the node listens.
    pub advertise: Option<String>,
    /// Where it answers `/health` and `/ready` in plain HTTP.
    pub probe_listen: Option<SocketAddr>,
    pub options: Options,
    /// With none, the engine is the native one.
    pub llama_server: Option<lazaret_llama_server::Options>,
    /// By default, what suits the device.
    pub step_timeout: Option<Duration>,
    /// With none, nothing is kept across restarts.
    pub data_dir: Option<PathBuf>,
    pub allow_drills: bool,
    /// The rest between rounds of canaries. By default, what keeps them to 1% of the time.
    pub canary_interval: Option<Duration>,
    /// The first probation and the first back-off.
    pub probation: Duration,
}

#[derive(Clone, Debug)]
pub struct ServedModel {
    /// What clients call it.
    pub name: String,
    /// A path or a hub name.
    pub model: String,
}

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    #[error("two models are named {0:?}: give each its own --alias")]
    SameName(String),
    #[error("cannot listen on {0}: {1}: choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    #[error("cannot listen on {0}: {1}: choose another address with --probe-listen")]
    ListenForProbes(SocketAddr, io::Error),
    #[error("cannot use {0}: {1}: choose another folder with --data-dir")]
    DataDir(PathBuf, io::Error),
    #[error(transparent)]
    Fetch(#[from] HubError),
    #[error("{0}")]
    Load(String),
    #[error("{0}")]
    NoRoom(String),
    #[error("the coordinator at {address} refused this node: {reason}")]
    Refused { address: String, reason: String },
    #[error("the node's service failed: {0}")]
    Service(String),
    #[error("cannot set up the node's process")]
    Process(#[from] io::Error),
}

/// Runs a node until `shutdown` resolves, or until the first join or the first load of a model of
/// its command line fails.
pub async fn run(config: Config, shutdown: impl Future<Output = ()>) -> Result<(), NodeError> {
    forbid_core_dumps()?;
    let mut names = HashSet::new();
    if let Some(twin) = config.models.iter().find(|model| !names.insert(&model.name)) {
        return Err(NodeError::SameName(twin.name.clone()));
    }
    let coordinators = config.join.iter().map(|address| lazaret_trust::endpoint(address));
    let coordinators = coordinators.collect::<Result<Vec<_>, _>>()?;
    let address = config.listen.unwrap_or_else(|| default_address(&coordinators));
    let listener = TcpListener::bind(address).await.map_err(|e| NodeError::Listen(address, e))?;
    let probes = match config.probe_listen {
        Some(at) => {
            Some(TcpListener::bind(at).await.map_err(|e| NodeError::ListenForProbes(at, e))?)
        }
        None => None,
    };
    let home = Home::open(config.data_dir.as_deref(), config.name.as_deref());
    let unusable = |error| NodeError::DataDir(config.data_dir.clone().unwrap_or_default(), error);
    let mut home = home.map_err(unusable)?;
    let certificate = home.certificate().filter(|_| !config.is_in_clear);
    let credentials =
        Credentials::open(&home.name, config.token.clone(), certificate, &config.join)?;
    if credentials.is_plain() && !address.ip().is_loopback() {
        warn!("with no join token, anyone who can reach {address} can run this node's models");
    }
    home.credentials = credentials.clone();
    let home = Arc::new(home);
    let hello = hello(&config, home.name.clone(), listener.local_addr()?)?;

    let status = watch::Sender::new(NodeStatus::default());
    let stopping = watch::Sender::new(false);
    let (lanes, mut supervisors) = (Lanes::new(status.clone(), home.clone()), Vec::new());
    for model in &config.models {
        supervisors.push(lanes.open(model.clone(), String::new(), config.clone()).await.1);
    }
    let depot = Depot::open(&config, home.clone(), lanes.clone(), status.clone());
    // On the runtime's own threads, which serve the sockets: a hop between threads costs each token.
    let mut supervisors: JoinSet<_> = supervisors.into_iter().collect();
    supervisors.spawn(depot.clone().run(stopping.subscribe()).map(Ok));

    let identity = Identity { name: hello.name.clone(), instance: hello.instance };
    let service = Service {
        identity,
        lanes: lanes.clone(),
        stopping: stopping.subscribe(),
        requests: Arc::default(),
        allow_drills: config.allow_drills,
    };
    let (close, closed) = oneshot::channel::<()>();
    let routes = depot.add_to(lazaret_proto::node_routes(service));
    let for_peers = lazaret_proto::files_server::SERVICE_NAME;
    let mut server = pin!(credentials.serve(listener, routes, for_peers, closed.map(drop)));

    let membership =
        Membership::new(hello, status.subscribe(), lanes.clone(), depot, credentials.clone());
    let exchange = Exchange::new(&config.join, &credentials);
    let links = membership.keep_all(&coordinators);
    let is_ready = || readiness(membership.is_linked(), &status.borrow());
    tokio::select! {
        Err(error) = links => return Err(error),
        Err(error) = &mut server => return Err(NodeError::Service(lazaret_proto::describe(&error))),
        Some(ended) = supervisors.join_next() => {
            return ended.unwrap_or_else(|panic| Err(NodeError::Service(panic.to_string())));
        }
        never = exchange.restock(home.references.clone()) => match never {},
        never = watch_sensors(&status) => match never {},
        never = answer_probes(probes, is_ready) => match never {},
        () = shutdown => {}
    }

    // The links have been dropped, so coordinators send nothing more.
    lanes.all().iter().for_each(|lane| lane.stop());
    stopping.send_replace(true);
    if timeout(DRAIN_TIMEOUT, supervisors.join_all()).await.is_err() {
        warn!("answers still running after {DRAIN_TIMEOUT:?} are cut off");
    }
    drop(close);
    let _ = timeout(FLUSH_TIMEOUT, server).await;
    Ok(())
}

fn default_address(coordinators: &[Endpoint]) -> SocketAddr {
    let is_local = |coordinator: &Endpoint| {
        let host = host(coordinator);
        host == "localhost"
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
    };
    match coordinators.iter().all(is_local) {
        true => (Ipv4Addr::LOCALHOST, 0).into(),
        false => (Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into(),
    }
}

fn host(endpoint: &Endpoint) -> &str {
    endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']'])
}

fn hello(config: &Config, name: String, listening: SocketAddr) -> Result<Hello, NodeError> {
    let advertised = config.advertise.as_deref().map(lazaret_proto::endpoint).transpose()?;
    let port = advertised.as_ref().and_then(|to| to.uri().port_u16()).unwrap_or(listening.port());
    let host = match &advertised {
        Some(advertised) => host(advertised).to_owned(),
        None if listening.ip().is_unspecified() => String::new(),
        None => listening.ip().to_string(),
    };
    Ok(Hello {
        protocol: PROTOCOL,
        oldest_protocol: OLDEST_PROTOCOL,
        name,
        instance: getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?,
        host,
        port: port.into(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        labels: config.labels.clone(),
        introduced: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_stays_on_loopback_unless_a_coordinator_is_elsewhere() {
        let address = |join: &[&str]| {
            let join: Vec<_> =
                join.iter().map(|url| lazaret_proto::endpoint(url).unwrap()).collect();
            default_address(&join).to_string()
        };
        assert_eq!(address(&["localhost:1", "http://[::1]:2", "127.0.0.1:3"]), "127.0.0.1:0");
        assert_eq!(address(&["localhost:1", "coordinator.example:1"]), "0.0.0.0:8081");
    }

    #[test]
    fn an_advertised_address_replaces_the_host_and_if_it_has_one_the_port() {
        for (advertise, host, port) in
            [(None, "", 9), (Some("gpu.example"), "gpu.example", 9), (Some("[::1]:7"), "::1", 7)]
        {
            let config = Config { advertise: advertise.map(Into::into), ..Config::default() };
            let hello = hello(&config, String::new(), (Ipv4Addr::UNSPECIFIED, 9).into()).unwrap();
            assert_eq!((&hello.host[..], hello.port), (host, port));
        }
    }
}
