//! The options of every command that asks a running coordinator.

use std::cell::OnceCell;
use std::io::{Write, stdout};
use std::path::PathBuf;

use lazaret_server::operator::{Client, Credentials, KeySource, printable_json};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Remote {
    #[command(flatten)]
    address: Address,
    /// Prints JSON, with every detail
    #[arg(long, global = true)]
    json: bool,
    /// The key's file may be a pipe, which can be read only once.
    #[arg(skip)]
    client: OnceCell<Client>,
}

/// The key is taken as plain text and checked afterwards, since clap quotes a value that it refuses.
#[derive(clap::Args)]
pub struct Address {
    /// The coordinator's HTTP address
    #[arg(long, env = "LAZARET_URL", default_value = "http://127.0.0.1:8080", global = true)]
    url: String,
    /// A file with an admin key, for a coordinator that has keys
    #[arg(long, value_name = "FILE", env = "LAZARET_ADMIN_KEY_FILE", global = true)]
    #[arg(conflicts_with = "admin_key")]
    admin_key_file: Option<PathBuf>,
    /// The key itself. Other users can read a command line, so prefer the variable
    #[arg(long, value_name = "KEY", env = "LAZARET_ADMIN_KEY", global = true)]
    #[arg(hide_env_values = true)]
    admin_key: Option<String>,
    /// Who signed the certificate of an https:// address, in PEM [default: the system's authorities]
    #[arg(long, value_name = "FILE", env = "LAZARET_CA_FILE", global = true)]
    ca_file: Option<PathBuf>,
}

impl Address {
    /// It presents `api_key`, or else the admin key.
    pub fn client_with(&self, api_key: Option<&str>) -> Client {
        let text = api_key.or(self.admin_key.as_deref()).map(Into::into);
        let key = KeySource::either(text, self.admin_key_file.clone());
        Client::with(&self.url, &Credentials { key, ca_file: self.ca_file.clone() })
    }
}

impl Remote {
    pub fn client(&self) -> Client {
        self.client.get_or_init(|| self.address.client_with(None)).clone()
    }

    pub fn print(&self, report: &impl Serialize, text: &str) -> anyhow::Result<()> {
        match self.json {
            true => {
                let json = serde_json::to_string_pretty(report)?;
                writeln!(stdout(), "{}", printable_json(&json))?;
            }
            false => write!(stdout(), "{text}")?,
        }
        Ok(())
    }
}
