//! `lazaret coordinator`

use std::env::{home_dir, var_os};
use std::io::{IsTerminal, Write, stdout};
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use lazaret_server::{Config, Coordinator, Data};

use crate::access_options::AccessOptions;
use crate::etcd_options::EtcdOptions;
use crate::process::{allow_many_files, block_on, stop_signal};
use crate::telemetry_options::WebhookOptions;
use crate::tls_options::TlsOptions;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: CoordinatorOptions,
    /// Where it keeps holds, rules and incidents [default: by its address, under
    /// ~/.local/state/lazaret]
    #[arg(long, value_name = "DIR", env = "LAZARET_DATA_DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    etcd: EtcdOptions,
}

/// Those that `serve` has too.
#[derive(clap::Args)]
pub struct CoordinatorOptions {
    /// Where clients and nodes reach it; port 0 takes any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,
    /// The host of --listen, as llama-server takes it
    #[arg(long, conflicts_with = "listen")]
    host: Option<String>,
    /// Its port
    #[arg(long, conflicts_with = "listen")]
    port: Option<u16>,
    /// Where nodes are told to reach it, by the join command and by the other coordinators of its
    /// etcd [default: where it listens]
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
    /// Listens off loopback with no admin key: anyone who can reach it can use the models or join a node
    #[arg(long)]
    allow_unauthenticated_network: bool,
    /// A node that is silent for this long is lost, and its answers go on elsewhere
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=3600))]
    node_timeout: u64,
    /// A replica that is lost, drained or quarantined for this long is made up on another node
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    replica_grace: u32,
    /// How long running answers have to finish after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u64).range(0..=3600))]
    stop_grace: u64,
    /// The share of the nodes' work that goes to running requests again to compare their bits
    #[arg(long, value_name = "P", default_value_t = 0.01, value_parser = share)]
    audit_share: f64,
    #[command(flatten)]
    webhook: WebhookOptions,
    #[command(flatten)]
    access: AccessOptions,
    #[command(flatten)]
    tls: TlsOptions,
}

impl CoordinatorOptions {
    fn address(&self) -> String {
        let (host, port) = self.listen.rsplit_once(':').unwrap_or_default();
        let port = self.port.map_or(port.to_owned(), |port| port.to_string());
        match self.host.as_deref() {
            None if self.port.is_none() => self.listen.clone(),
            Some(host) if host.parse::<Ipv6Addr>().is_ok() => format!("[{host}]:{port}"),
            given => format!("{}:{port}", given.unwrap_or(host)),
        }
    }

    pub async fn bind(
        self,
        data_dir: Option<PathBuf>,
        own_nodes: Vec<String>,
    ) -> anyhow::Result<Coordinator> {
        let mut config = self.config(embedded(data_dir)?)?;
        config.admission.own_nodes = own_nodes;
        start(config).await
    }

    fn config(self, data: Data) -> anyhow::Result<Config> {
        let listen = self.address();
        let Self { allow_unauthenticated_network, node_timeout, audit_share, .. } = self;
        let mut config =
            Config { allow_unauthenticated_network, data, audit_share, ..Config::new(listen) };
        config.patience.replica = Duration::from_secs(self.replica_grace.into());
        config.stop_grace = Duration::from_secs(self.stop_grace);
        config.patience.silence = Duration::from_secs(node_timeout);
        config.webhook = self.webhook.read()?;
        (config.advertise, config.admission) = (self.advertise, self.tls.config());
        self.access.apply(&mut config)?;
        Ok(config)
    }
}

pub fn run(Args { options, data_dir, etcd }: Args) -> anyhow::Result<()> {
    let config = match etcd.store()? {
        None => options.config(embedded(data_dir)?)?,
        Some(store) => {
            let mut config = options.config(Data::Shared(store))?;
            let by_default = || Some(state_home().ok()?.join("lazaret/authorities"));
            config.admission.key_folder = data_dir.as_deref().map(store_folder).or_else(by_default);
            config
        }
    };
    block_on(async {
        let mut stop = Box::pin(stop_signal()?);
        // Starting may be a wait for etcd.
        let coordinator = tokio::select! {
            started = start(config) => started?,
            () = &mut stop => return Ok(()),
        };
        coordinator.run(stop).await.close().await;
        Ok(())
    })
}

pub fn store_folder(data_dir: &Path) -> PathBuf {
    data_dir.join("coordinator")
}

async fn start(config: Config) -> anyhow::Result<Coordinator> {
    allow_many_files();
    let coordinator = Coordinator::bind(config).await?;
    writeln!(stdout(), "Listening on {}", coordinator.url())?;
    if let Some(invitation) = coordinator.invitation() {
        write!(stdout(), "{}", invitation.notice(stdout().is_terminal()))?;
    }
    Ok(coordinator)
}

fn embedded(data_dir: Option<PathBuf>) -> anyhow::Result<Data> {
    Ok(match data_dir {
        Some(folder) => Data::In(store_folder(&folder)),
        None => Data::Under(state_home()?.join("lazaret/coordinators")),
    })
}

fn state_home() -> anyhow::Result<PathBuf> {
    let chosen = var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    (chosen.or_else(|| Some(home_dir()?.join(".local/state"))))
        .context("there is no home folder for the coordinator's store: give --data-dir")
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a number from 0 to 1")
}
