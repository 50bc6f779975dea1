//! The options of `serve` and `coordinator` that say who may use them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::value_parser;
use lazaret_server::operator::KeySource;
use lazaret_server::{AccessSettings, Config, ConnectionLimits, HostName, Origin, Secret};

/// Keys are taken as plain text and checked afterwards, since clap quotes a value that it refuses.
#[derive(clap::Args)]
#[command(next_help_heading = "Keys and clients")]
pub struct AccessOptions {
    /// A file with the admin key, as `lazaret keys generate` prints one. Requests then need a key
    #[arg(long, value_name = "FILE", env = "LAZARET_ADMIN_KEY_FILE", conflicts_with = "admin_key")]
    admin_key_file: Option<PathBuf>,
    /// The admin key itself. Other users can read a command line, so prefer the variable
    #[arg(long, value_name = "KEY", env = "LAZARET_ADMIN_KEY", hide_env_values = true)]
    admin_key: Option<String>,
    /// A file with a key that opens only /metrics
    #[arg(long, value_name = "FILE", conflicts_with = "metrics_key")]
    metrics_key_file: Option<PathBuf>,
    /// That key itself
    #[arg(long, value_name = "KEY", hide_env_values = true)]
    metrics_key: Option<String>,
    /// Clients' keys with no limits, as llama-server takes them
    #[arg(long, value_name = "KEY,...", value_delimiter = ',', hide_env_values = true)]
    api_key: Vec<String>,
    /// A file of more such keys, one a line
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// A name that a server with no keys answers to, such as a proxy's; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<HostName>,
    /// Lets this origin's web pages use the clients' API (CORS); may be repeated, or be *
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<Origin>,
    /// The most connections at once, of clients and nodes together
    #[arg(long, value_name = "N", default_value_t = ConnectionLimits::default().most as u32, value_parser = value_parser!(u32).range(1..))]
    max_connections: u32,
    /// How long a client may be idle, or stall in sending or reading, before it is disconnected
    #[arg(long, value_name = "SECONDS", default_value_t = ConnectionLimits::default().timeout.as_secs(), value_parser = value_parser!(u64).range(1..=86_400))]
    client_timeout: u64,
}

impl AccessOptions {
    pub fn apply(self, config: &mut Config) -> anyhow::Result<()> {
        let strong = |text, file| {
            KeySource::either(text, file).map(|source| source.read()?.if_strong()).transpose()
        };
        let admin_key = (strong(self.admin_key, self.admin_key_file))
            .context("the admin key cannot be used")?;
        let metrics_key = (strong(self.metrics_key, self.metrics_key_file))
            .context("the metrics key cannot be used")?;
        let mut api_keys = (self.api_key.iter().map(|text| text.parse()))
            .collect::<Result<Vec<Secret>, _>>()
            .context("--api-key")?;
        if let Some(path) = self.api_key_file {
            api_keys.extend(Secret::read_all(&path).context("--api-key-file")?);
        }
        let is_a_clients = |key: &Secret| api_keys.contains(key);
        ensure!(
            !admin_key.iter().chain(&metrics_key).any(is_a_clients)
                && (admin_key.is_none() || admin_key != metrics_key),
            "one key is given for two roles: make each its own with `lazaret keys generate`"
        );
        let (hosts, origins) = (self.allow_host, self.allow_origin);
        config.access =
            AccessSettings { admin_key, metrics_key, api_keys, hosts, origins, ..<_>::default() };
        config.connections = ConnectionLimits {
            most: self.max_connections as usize,
            timeout: Duration::from_secs(self.client_timeout),
        };
        Ok(())
    }
}
