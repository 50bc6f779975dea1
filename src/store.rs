//! `lazaret store`

use std::io::{Read, Write, stdin, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use lazaret_server::operator::store_text;
use lazaret_server::{Backup, Embedded, Store, open_ledger};
use serde_json::json;

use crate::coordinator::store_folder;
use crate::etcd_options::EtcdOptions;
use crate::process::block_on;
use crate::remote::Remote;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Writes every record as JSON
    Export {
        /// Where to write [default: standard output]
        file: Option<PathBuf>,
        #[command(flatten)]
        direct: Direct,
    },
    /// Puts the records of an export in a store
    Import {
        /// What `export` wrote, or - for standard input
        file: PathBuf,
        /// Also changes and deletes the records that the store has already
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        direct: Direct,
    },
}

/// A store to open, in place of asking the coordinator at `--url`.
#[derive(clap::Args)]
struct Direct {
    /// The data folder of a coordinator that is not running
    #[arg(long, value_name = "DIR", conflicts_with = "etcd")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    etcd: EtcdOptions,
}

pub fn run(Args { action, remote }: Args) -> anyhow::Result<()> {
    match action {
        None => {
            let report = remote.client().store()?;
            remote.print(&report, &store_text(&report))
        }
        Some(Action::Export { file, direct }) => export(&remote, file, direct),
        Some(Action::Import { file, replace, direct }) => import(&remote, &file, replace, direct),
    }
}

fn export(remote: &Remote, file: Option<PathBuf>, direct: Direct) -> anyhow::Result<()> {
    let backup = match direct.open(false)? {
        Some(store) => block_on(async { Ok(Backup::of(&open_ledger(store).await?.view())?) })?,
        None => {
            let backup = remote.client().export()?;
            if remote.client().store()?.trouble.is_some() {
                tracing::warn!("the store is out of reach: this is the coordinator's copy of it");
            }
            backup
        }
    };
    let json = serde_json::to_string_pretty(&backup)? + "\n";
    let Some(path) = file.filter(|path| path != "-") else {
        return Ok(stdout().write_all(json.as_bytes())?);
    };
    write_whole(&path, &json).with_context(|| format!("cannot write {path:?}"))?;
    let records = backup.records.len();
    remote.print(&json!({ "records": records }), &format!("Exported {records} records.\n"))
}

fn import(remote: &Remote, file: &Path, replace: bool, direct: Direct) -> anyhow::Result<()> {
    let mut bytes = Vec::new();
    match file == "-" {
        true => drop(stdin().read_to_end(&mut bytes)?),
        false => bytes = std::fs::read(file).with_context(|| format!("cannot read {file:?}"))?,
    }
    let backup = Backup::parse(&bytes)?;
    match direct.open(true)? {
        Some(store) => {
            block_on(async { Ok(backup.restore(&open_ledger(store).await?, replace).await?) })?
        }
        None => remote.client().import(&backup, replace)?,
    }
    let records = backup.records.len();
    remote.print(&json!({ "records": records }), &format!("Imported {records} records.\n"))
}

impl Direct {
    fn open(self, may_create: bool) -> anyhow::Result<Option<Arc<dyn Store>>> {
        let Some(given) = self.data_dir else { return self.etcd.store() };
        // A coordinator that was given no --data-dir has a folder with the file itself in it.
        let folder = if Embedded::is_in(&given) { given } else { store_folder(&given) };
        ensure!(
            may_create || Embedded::is_in(&folder),
            "there is no store in {folder:?}: check --data-dir"
        );
        Ok(Some(Arc::new(Embedded::open(&folder)?)))
    }
}

/// A failure leaves the last backup as it was.
fn write_whole(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    if path.exists() && !path.is_file() {
        return std::fs::write(path, text);
    }
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}
