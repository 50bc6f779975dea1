//! What the operator is told of a coordinator's store.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;
use ureq::http::Method;

use super::table::printable;
use super::{Client, ClientError};
use crate::Backup;

pub(crate) const STORE_PATH: &str = "/admin/v1/store";
pub(crate) const RECORDS_PATH: &str = "/admin/v1/store/records";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreReport {
    pub place: String,
    /// Why it cannot be read, if it cannot.
    pub trouble: Option<String>,
    pub records: usize,
    /// Whether the coordinator that was asked leads.
    pub is_leader: bool,
    /// Those that share it, the leader first. Empty for the embedded store.
    pub coordinators: Vec<String>,
}

impl Client {
    pub fn store(&self) -> Result<StoreReport, ClientError> {
        self.call(Method::GET, STORE_PATH, None)
    }

    pub fn export(&self) -> Result<Backup, ClientError> {
        self.call(Method::GET, RECORDS_PATH, None)
    }

    pub fn import(&self, backup: &Backup, may_replace: bool) -> Result<(), ClientError> {
        let method = if may_replace { Method::PUT } else { Method::POST };
        self.call::<IgnoredAny>(method, RECORDS_PATH, Some(json!(backup))).map(drop)
    }
}

pub fn store_text(report: &StoreReport) -> String {
    let mut lines =
        vec![format!("Store: {}", report.place), format!("Records: {}", report.records)];
    match &report.trouble {
        Some(why) => lines.push(format!("Out of reach, so changes are refused: {why}")),
        None => lines.extend(report.coordinators.iter().enumerate().map(|(rank, address)| {
            format!("Coordinator: {address}{}", if rank == 0 { " (leader)" } else { "" })
        })),
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}
