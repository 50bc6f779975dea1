//! The options of every command that asks a running coordinator.

use std::io::{Write, stdout};

use lazaret_server::operator::Client;
use serde::Serialize;

#[derive(clap::Args)]
pub struct Remote {
    /// The coordinator's HTTP address
    #[arg(long, env = "LAZARET_URL", default_value = "http://127.0.0.1:8080", global = true)]
    url: String,
    /// Prints JSON, with every detail
    #[arg(long, global = true)]
    json: bool,
}

impl Remote {
    pub fn client(&self) -> Client {
        Client::new(&self.url)
    }

    pub fn print(&self, report: &impl Serialize, text: &str) -> anyhow::Result<()> {
        match self.json {
            true => writeln!(stdout(), "{}", serde_json::to_string_pretty(report)?)?,
            false => write!(stdout(), "{text}")?,
        }
        Ok(())
    }
}
