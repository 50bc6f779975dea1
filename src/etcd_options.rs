//! The options of every command that can use etcd.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use lazaret_server::{Etcd, EtcdSettings, Store};

const PASSWORD_VARIABLE: &str = "LAZARET_ETCD_PASSWORD";

#[derive(clap::Args)]
#[command(next_help_heading = "etcd")]
pub struct EtcdOptions {
    /// The members of the etcd that holds the store, for several coordinators to share
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    etcd: Vec<String>,
    /// What the keys begin with, so that fleets can share one etcd
    #[arg(long, value_name = "PREFIX", default_value = "/lazaret", requires = "etcd")]
    etcd_prefix: String,
    /// The authority that signed etcd's certificate [default: the system's]
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires_all = ["etcd", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// A user, whose password is in --etcd-password-file or LAZARET_ETCD_PASSWORD
    #[arg(long, value_name = "NAME", requires = "etcd")]
    etcd_user: Option<String>,
    /// A file with the user's password on its one line
    #[arg(long, value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
}

impl EtcdOptions {
    /// `None` without `--etcd`.
    pub fn store(self) -> anyhow::Result<Option<Arc<dyn Store>>> {
        if self.etcd.is_empty() {
            return Ok(None);
        }
        let user = self.etcd_user.map(|name| {
            ensure!(
                !name.contains(':'),
                "--etcd-user takes only a name: give the password in --etcd-password-file"
            );
            Ok((name, password(self.etcd_password_file)?))
        });
        let settings = EtcdSettings {
            urls: self.etcd,
            prefix: self.etcd_prefix,
            authority: self.etcd_ca,
            identity: self.etcd_cert.zip(self.etcd_key),
            user: user.transpose()?,
        };
        Ok(Some(Arc::new(Etcd::new(settings)?)))
    }
}

fn password(file: Option<PathBuf>) -> anyhow::Result<String> {
    let text = match file {
        // The path is left out, in case it is the password itself.
        Some(path) => std::fs::read_to_string(path).context("cannot read --etcd-password-file")?,
        None => std::env::var(PASSWORD_VARIABLE).unwrap_or_default(),
    };
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(
        !password.is_empty() && !password.contains(['\n', '\0']),
        "--etcd-user needs a password, on one line, in --etcd-password-file or {PASSWORD_VARIABLE}"
    );
    Ok(password.into())
}
