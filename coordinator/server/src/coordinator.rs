//! Listening, accepting and stopping.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use futures_util::FutureExt;
use hyper_util::service::TowerToHyperService;
use lazaret_fleet::{Fleet, NodeState};
use lazaret_proto::admission_server::{AdmissionServer, SERVICE_NAME as ADMISSION};
use lazaret_proto::coordinator_server::SERVICE_NAME;
use lazaret_proto::coordinator_service;
use lazaret_proto::references_server::{ReferencesServer, SERVICE_NAME as REFERENCES};
use lazaret_store::{Embedded, Ledger, Store, StoreError};
use lazaret_telemetry::Metrics;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::access::{Access, AccessSettings, protect};
use crate::admission::{Admission, AdmissionConfig, AdmissionError, Registrar};
use crate::connections::{ConnectionLimits, Connections};
use crate::http;
use crate::nodes::{
    Membership, Patience, Roster, keep_records, make_rounds, run_rollouts, run_stowage,
};
use crate::operator::Invitation;
use crate::telemetry::{Instruments, Webhook, count_refusals, watch_fleet};

/// Thousands of clients may connect at once, and those past the backlog wait a second to retry.
const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// For the last bytes of answers to leave.
const FLUSH_TIME: Duration = Duration::from_secs(1);
/// For the keys' last usage to be stored.
const USAGE_TIME: Duration = Duration::from_secs(3);
/// For the store's last write to reach the disk.
const CLOSING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: String,
    /// Where nodes on other machines are told to reach it. By default, where it listens.
    pub advertise: Option<String>,
    /// Lets it listen off loopback with no admin key, and lets anyone there join a node.
    pub allow_unauthenticated_network: bool,
    pub access: AccessSettings,
    pub admission: AdmissionConfig,
    pub connections: ConnectionLimits,
    pub data: Data,
    /// How long the first read of the store, and each change, keep trying.
    pub store_time_limit: Duration,
    pub patience: Patience,
    /// The share of the nodes' work that goes to running requests again.
    pub audit_share: f64,
    /// How long a stream may be silent before it gets a comment, give or take as much again.
    pub stream_keep_alive: Duration,
    /// How long running answers have to finish when the coordinator is told to stop.
    pub stop_grace: Duration,
    /// Where incidents and rollouts are posted.
    pub webhook: Option<Webhook>,
}

/// Where a coordinator keeps its store.
#[derive(Clone, Debug)]
pub enum Data {
    Nowhere,
    In(PathBuf),
    /// In a folder under this one that is named for its address, which no other process can have.
    /// Port 0 is no address to come back to, so with that it is nowhere.
    Under(PathBuf),
    /// In one that other coordinators may use too.
    Shared(Arc<dyn Store>),
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Admission(#[from] AdmissionError),
    #[error("--advertise: {0}")]
    Advertise(lazaret_proto::AddressError),
    #[error("cannot listen on {address:?}: {cause}: choose another --listen HOST:PORT")]
    Listen { address: String, cause: std::io::Error },
    #[error(
        "{0} is not a loopback address, and there is no admin key, so anyone who can reach it \
         could use the models, or join a node and read prompts: put what `lazaret keys generate` \
         prints in a file and give --admin-key-file FILE, or listen on 127.0.0.1, or pass \
         --allow-unauthenticated-network"
    )]
    OffLoopback(SocketAddr),
}

pub struct Coordinator {
    listener: TcpListener,
    address: SocketAddr,
    shared: Arc<Shared>,
    file: Option<Embedded>,
}

/// What every request can reach.
pub(crate) struct Shared {
    pub config: Config,
    pub roster: Arc<Roster>,
    pub access: Arc<Access>,
    pub admission: Arc<Admission>,
    pub instruments: Arc<Instruments>,
    pub started: u64,
    /// Each running answer holds a receiver, and ends with an error when this changes.
    pub cut_off: watch::Sender<()>,
}

/// A coordinator that has no answers left. Its nodes stay linked until it is closed, so that an
/// answer could move between them to the last, and so that they may be stopped first.
#[must_use]
pub struct Stopped {
    dismiss: watch::Sender<()>,
    closed: JoinHandle<()>,
    attendance: JoinHandle<()>,
    roster: Arc<Roster>,
    access: Arc<Access>,
    background: JoinSet<()>,
    file: Option<Embedded>,
}

/// A view of a running coordinator's fleet.
pub struct Observer(Arc<Roster>);

impl Config {
    pub fn new(listen: impl Into<String>) -> Self {
        Self {
            listen: listen.into(),
            advertise: None,
            allow_unauthenticated_network: false,
            access: AccessSettings::default(),
            admission: AdmissionConfig::default(),
            connections: ConnectionLimits::default(),
            data: Data::Nowhere,
            store_time_limit: Duration::from_secs(10),
            patience: Patience::default(),
            audit_share: 0.0,
            stream_keep_alive: Duration::from_secs(5),
            stop_grace: Duration::from_secs(10),
            webhook: None,
        }
    }
}

impl Coordinator {
    pub async fn bind(config: Config) -> Result<Self, StartError> {
        let failed = |cause| StartError::Listen { address: config.listen.clone(), cause };
        let found = tokio::net::lookup_host(&config.listen).await.map_err(failed)?;
        // `localhost` may be either family, and clients more often try 127.0.0.1.
        let address = (found.min_by_key(SocketAddr::is_ipv6))
            .ok_or_else(|| failed(std::io::ErrorKind::AddrNotAvailable.into()))?;
        let is_guarded = address.ip().is_loopback() || config.access.admin_key.is_some();
        if !is_guarded && !config.allow_unauthenticated_network {
            return Err(StartError::OffLoopback(address));
        }
        let advertised = config.advertise.as_deref().map(lazaret_trust::endpoint).transpose();
        advertised.map_err(StartError::Advertise)?;
        let listener = listen(address).map_err(failed)?;
        let folder = config.data.folder(address);
        let (store, file) = config.data.open(address)?;
        let ledger = Ledger::open(store, config.store_time_limit).await?;
        let address = listener.local_addr().map_err(failed)?;
        let roster = Arc::new(Roster::new(config.patience, config.audit_share, ledger)?);
        let access = Arc::new(Access::new(&config, address, roster.clone())?);
        let admission = Arc::new(Admission::open(&config, address, folder, roster.clone()).await?);
        let instruments = Arc::new(Instruments::new(Metrics::of_process()));
        let shared = Shared {
            config,
            roster,
            access,
            admission,
            instruments,
            started: unix_seconds(),
            cut_off: watch::Sender::new(()),
        };
        Ok(Self { listener, address, shared: Arc::new(shared), file })
    }

    /// Where a program on this machine reaches it.
    pub fn url(&self) -> String {
        let scheme = if self.shared.config.admission.https.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.local_address())
    }

    /// As [`Coordinator::url`], for a node, which has no use for a scheme.
    pub fn local_address(&self) -> SocketAddr {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
            address.set_ip(if address.is_ipv4() { v4 } else { v6 });
        }
        address
    }

    /// None if it has no admin key, and so takes nodes without a token.
    pub fn invitation(&self) -> Option<Invitation> {
        self.shared.admission.invitation().ok()
    }

    fn advertised_url(&self) -> String {
        match &self.shared.config.advertise {
            Some(url) => url.clone(),
            None if self.address.ip().is_unspecified() => {
                let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
                format!("http://{host}:{}", self.address.port())
            }
            None => format!("http://{}", self.address),
        }
    }

    pub fn needs_key(&self) -> bool {
        self.shared.access.is_closed()
    }

    pub fn observer(&self) -> Observer {
        Observer(self.shared.roster.clone())
    }

    /// Every route goes in before `protect`, which asks an admin key of any that it does not know.
    pub(crate) fn routes(&self, dismissed: watch::Receiver<()>) -> Router {
        let shared = &self.shared;
        let (roster, admission) = (shared.roster.clone(), &shared.admission);
        let membership = coordinator_service(Membership::new(roster, admission.clone(), dismissed));
        let registrar = AdmissionServer::new(Registrar(admission.clone()));
        let references = ReferencesServer::new(crate::references::Library::default());
        let for_nodes = Router::new()
            .route_service(&format!("/{SERVICE_NAME}/{{method}}"), membership)
            .route_service(&format!("/{REFERENCES}/{{method}}"), references);
        let routes = http::routes(shared.clone())
            .merge(admission.for_nodes(for_nodes))
            .route_service(&format!("/{ADMISSION}/{{method}}"), registrar);
        let routes = admission.for_clients(protect(routes, &shared.access));
        count_refusals(routes, shared.instruments.clone())
    }

    /// Serves until `stop` resolves, and then until running answers end or their grace does.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Stopped {
        let (leave, left) = oneshot::channel::<()>();
        let address = self.advertised_url();
        let attendance = self.shared.roster.ledger.attend(address, left.map(drop).boxed());
        let attendance = tokio::spawn(attendance);
        let (dismiss, dismissed) = watch::channel(());
        let routes = self.routes(dismissed);
        let Self { listener, shared, file, .. } = self;
        let mut background = JoinSet::new();
        background.spawn(keep_records(shared.roster.clone()));
        background.spawn(watch_fleet(shared.clone()));
        background.spawn(make_rounds(shared.roster.clone()));
        background.spawn(run_rollouts(shared.roster.clone()));
        background.spawn(run_stowage(shared.roster.clone()));
        background.spawn(shared.admission.clone().follow());
        background.spawn(shared.access.clone().keep_usage());
        let connections = Connections::new(shared.config.connections, shared.config.patience);

        let accept = async {
            loop {
                let (socket, address) = match listener.accept().await {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(ACCEPT_PAUSE).await;
                        continue;
                    }
                };
                let Some(slot) = connections.admit() else { continue };
                let (admission, routes) = (shared.admission.clone(), routes.clone());
                tokio::spawn(slot.serve(async move {
                    let (stream, peer) = admission.greet(socket, address).await?;
                    Some((stream, TowerToHyperService::new(http::from_peer(routes, peer))))
                }));
            }
        };
        tokio::select! {
            () = stop => {}
            () = accept => {}
        }

        // Another coordinator takes the lead now, while this one finishes its answers.
        drop((listener, leave));
        let closed = tokio::spawn(connections.close());
        if timeout(shared.config.stop_grace, shared.cut_off.closed()).await.is_err() {
            shared.cut_off.send_replace(());
        }
        let (roster, access) = (shared.roster.clone(), shared.access.clone());
        Stopped { dismiss, closed, attendance, roster, access, background, file }
    }
}

impl Stopped {
    pub async fn close(mut self) {
        drop(self.dismiss);
        let flushed = futures_util::future::join3(self.closed, self.attendance, self.roster.save());
        let _ = timeout(FLUSH_TIME, flushed).await;
        // After the flush, since an answer that was cut off is charged when its connection ends.
        if let Ok(Err(_)) | Err(_) = timeout(USAGE_TIME, self.access.save_usage()).await {
            tracing::warn!("the store did not take the keys' latest usage, which is lost");
        }
        self.background.shutdown().await;
        if let Some(file) = self.file {
            let _ = timeout(CLOSING_TIME, file.close()).await;
        }
    }
}

impl Data {
    /// Gives the store again if it is this coordinator's to close.
    fn open(&self, address: SocketAddr) -> Result<(Arc<dyn Store>, Option<Embedded>), StoreError> {
        let own = match (self, self.folder(address)) {
            (Self::Shared(store), _) => return Ok((store.clone(), None)),
            (_, Some(folder)) => Embedded::open(&folder)?,
            (_, None) => Embedded::in_memory()?,
        };
        Ok((Arc::new(own.clone()), Some(own)))
    }

    fn folder(&self, address: SocketAddr) -> Option<PathBuf> {
        match self {
            Self::In(folder) => Some(folder.clone()),
            Self::Under(folder) if address.port() != 0 => {
                Some(folder.join(format!("{}-{}", address.ip(), address.port())))
            }
            Self::Under(_) | Self::Nowhere | Self::Shared(_) => None,
        }
    }
}

impl Observer {
    /// Waits until `nodes` nodes have `models` models ready each, and gives the models' names.
    pub async fn ready(&self, nodes: usize, models: usize) -> Vec<String> {
        let mut changes = self.0.changes();
        let names = |fleet: &Fleet| {
            let all = fleet.nodes().map(|(_, node)| node);
            let full = all.filter(|n| n.state() != NodeState::Lost && n.ready_models() >= models);
            (full.count() >= nodes).then(|| fleet.models().map(|(name, _)| name.into()).collect())
        };
        loop {
            if let Some(names) = self.0.read(names) {
                return names;
            }
            // The sender is in the roster, which this holds.
            let _ = changes.changed().await;
        }
    }
}

pub(crate) fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
