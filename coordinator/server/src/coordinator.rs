//! Listening, accepting and stopping.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use lazaret_fleet::{Fleet, NodeState};
use lazaret_proto::coordinator_server::SERVICE_NAME;
use lazaret_proto::coordinator_service;
use lazaret_proto::references_server::{ReferencesServer, SERVICE_NAME as REFERENCES};
use lazaret_store::{Embedded, Ledger, Store, StoreError};
use lazaret_telemetry::Metrics;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::http;
use crate::nodes::{Membership, Patience, Roster, keep_records, make_rounds, run_rollouts};
use crate::telemetry::{Instruments, count_refusals};

/// Thousands of clients may connect at once, and those past the backlog wait a second to retry.
const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// For the last bytes of answers to leave.
const FLUSH_TIME: Duration = Duration::from_secs(1);
/// For the store's last write to reach the disk.
const CLOSING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: String,
    /// Where the nodes of its store's other coordinators reach it. By default, where it listens.
    pub advertise: Option<String>,
    /// Anyone who can reach the port can use the models and join a node.
    pub allow_unauthenticated_network: bool,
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
    #[error("--advertise: {0}")]
    Advertise(lazaret_proto::AddressError),
    #[error("cannot listen on {address:?}: {cause}: choose another --listen HOST:PORT")]
    Listen { address: String, cause: std::io::Error },
    #[error(
        "{0} is not a loopback address, and there are no keys or TLS, so anyone who can reach it \
         could use the models, or join a node and read prompts: listen on 127.0.0.1, or pass \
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
            data: Data::Nowhere,
            store_time_limit: Duration::from_secs(10),
            patience: Patience::default(),
            audit_share: 0.0,
            stream_keep_alive: Duration::from_secs(5),
            stop_grace: Duration::from_secs(10),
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
        if !address.ip().is_loopback() && !config.allow_unauthenticated_network {
            return Err(StartError::OffLoopback(address));
        }
        let advertised = config.advertise.as_deref().map(lazaret_proto::endpoint).transpose();
        advertised.map_err(StartError::Advertise)?;
        let listener = listen(address).map_err(failed)?;
        let (store, file) = config.data.open(address)?;
        let ledger = Ledger::open(store, config.store_time_limit).await?;
        let address = listener.local_addr().map_err(failed)?;
        let roster = Arc::new(Roster::new(config.patience, config.audit_share, ledger)?);
        let instruments = Arc::new(Instruments::new(Metrics::of_process()));
        let shared = Shared {
            config,
            roster,
            instruments,
            started: unix_seconds(),
            cut_off: watch::Sender::new(()),
        };
        Ok(Self { listener, address, shared: Arc::new(shared), file })
    }

    /// Where a program on this machine reaches it.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
            address.set_ip(if address.is_ipv4() { v4 } else { v6 });
        }
        format!("http://{address}")
    }

    fn advertised_url(&self) -> String {
        match &self.shared.config.advertise {
            Some(url) => url.clone(),
            None if self.address.ip().is_unspecified() => {
                let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
                format!("http://{host}:{}", self.address.port())
            }
            None => self.url(),
        }
    }

    pub fn observer(&self) -> Observer {
        Observer(self.shared.roster.clone())
    }

    /// Serves until `stop` resolves, and then until running answers end or their grace does.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Stopped {
        let (leave, left) = oneshot::channel::<()>();
        let address = self.advertised_url();
        let attendance = self.shared.roster.ledger.attend(address, left.map(drop).boxed());
        let attendance = tokio::spawn(attendance);
        let Self { listener, shared, file, .. } = self;
        let mut background = JoinSet::new();
        background.spawn(keep_records(shared.roster.clone()));
        background.spawn(make_rounds(shared.roster.clone()));
        background.spawn(run_rollouts(shared.roster.clone()));
        let (dismiss, dismissed) = watch::channel(());
        let membership = coordinator_service(Membership::new(shared.roster.clone(), dismissed));
        let references = ReferencesServer::new(crate::references::Library::default());
        let routes = count_refusals(http::routes(shared.clone()), shared.instruments.clone())
            .route_service(&format!("/{SERVICE_NAME}/{{method}}"), membership)
            .route_service(&format!("/{REFERENCES}/{{method}}"), references);
        let builder = connection_settings(shared.config.patience);
        let connections = GracefulShutdown::new();

        let accept = async {
            loop {
                let (socket, peer) = match listener.accept().await {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(ACCEPT_PAUSE).await;
                        continue;
                    }
                };
                // This fails only if the peer has already left, which serving it will show.
                let _ = socket.set_nodelay(true);
                let service = TowerToHyperService::new(http::from_peer(routes.clone(), peer));
                let connection = builder.serve_connection(TokioIo::new(socket), service);
                tokio::spawn(connections.watch(connection.into_owned()));
            }
        };
        tokio::select! {
            () = stop => {}
            () = accept => {}
        }

        // Another coordinator takes the lead now, while this one finishes its answers.
        drop((listener, leave));
        let closed = tokio::spawn(connections.shutdown());
        if timeout(shared.config.stop_grace, shared.cut_off.closed()).await.is_err() {
            shared.cut_off.send_replace(());
        }
        Stopped { dismiss, closed, attendance, roster: shared.roster.clone(), background, file }
    }
}

impl Stopped {
    pub async fn close(mut self) {
        drop(self.dismiss);
        let flushed = futures_util::future::join3(self.closed, self.attendance, self.roster.save());
        let _ = timeout(FLUSH_TIME, flushed).await;
        self.background.shutdown().await;
        if let Some(file) = self.file {
            let _ = timeout(CLOSING_TIME, file.close()).await;
        }
    }
}

impl Data {
    /// Gives the store again if it is this coordinator's to close.
    fn open(&self, address: SocketAddr) -> Result<(Arc<dyn Store>, Option<Embedded>), StoreError> {
        let own = match self {
            Self::Shared(store) => return Ok((store.clone(), None)),
            Self::In(folder) => Embedded::open(folder)?,
            Self::Under(folder) if address.port() != 0 => {
                Embedded::open(&folder.join(format!("{}-{}", address.ip(), address.port())))?
            }
            Self::Under(_) | Self::Nowhere => Embedded::in_memory()?,
        };
        Ok((Arc::new(own.clone()), Some(own)))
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

/// `axum::serve` sends no pings, and without them a frozen node would stay in the fleet.
fn connection_settings(patience: Patience) -> Builder<TokioExecutor> {
    let (interval, limit) = patience.pings();
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    (builder.http2().timer(TokioTimer::new()))
        .keep_alive_interval(interval)
        .keep_alive_timeout(limit);
    builder
}
