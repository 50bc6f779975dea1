//! How a process logs, and a coordinator's webhook. What a server exports is set by OpenTelemetry's
//! own variables.

use std::env::var;
use std::fs::File;
use std::io::{Read, read_to_string};
use std::path::PathBuf;

use anyhow::Context;
use lazaret_server::Webhook;
use lazaret_telemetry::Logging;

const DEFAULT_FILTER: &str = "warn,lazaret=info";

/// More than any URL, so that a wrong file, such as a model, is not read whole.
const MOST_URL_BYTES: u64 = 1 << 16;

/// A server's own options, and those for its logs.
#[derive(clap::Args)]
#[group(skip)]
pub struct Logged<T: clap::Args> {
    #[command(flatten)]
    pub args: T,
    /// What to log: a level, or a list such as warn,lazaret=debug
    #[arg(long, value_name = "FILTER", default_value = DEFAULT_FILTER, help_heading = "Logs")]
    log: String,
    /// Lines for people, or one JSON object a line
    #[arg(long, value_name = "FORMAT", default_value = "text", help_heading = "Logs")]
    log_format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// The URL is taken as plain text and checked afterwards, since clap quotes a value that it refuses.
#[derive(clap::Args)]
pub struct WebhookOptions {
    /// Where incidents and rollouts are posted, as JSON that Slack and its like can show
    #[arg(long, value_name = "URL", hide_env_values = true)]
    webhook: Option<String>,
    /// A file with that URL, which is often a secret
    #[arg(long, value_name = "FILE", conflicts_with = "webhook")]
    webhook_file: Option<PathBuf>,
}

impl WebhookOptions {
    pub fn read(self) -> anyhow::Result<Option<Webhook>> {
        let Some(path) = self.webhook_file else {
            return self.webhook.map(|url| url.parse().context("--webhook")).transpose();
        };
        let read = || -> anyhow::Result<Webhook> {
            let text = read_to_string(File::open(&path)?.take(MOST_URL_BYTES))?;
            Ok(text.trim_start_matches('\u{feff}').parse()?)
        };
        read().map(Some).with_context(|| format!("--webhook-file {}", path.display()))
    }
}

impl<T: clap::Args> Logged<T> {
    pub fn logging(&self) -> Logging {
        Logging { filter: self.log.clone(), is_json: self.log_format == Format::Json }
    }
}

/// For the other commands, and for an engine, which has these from its node.
pub fn logging_by_variables() -> Logging {
    Logging {
        filter: var("LAZARET_LOG").unwrap_or_else(|_| DEFAULT_FILTER.into()),
        is_json: var("LAZARET_LOG_FORMAT").is_ok_and(|format| format == "json"),
    }
}
