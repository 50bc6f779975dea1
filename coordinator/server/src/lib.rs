//! The coordinator: one port for clients' HTTP and nodes' gRPC.
//!
//! It has three layers, and each knows only the next. `http` deals in routes and dialects,
//! `answer` in the inner request and its events, and `nodes` in tokens and who draws them.
//! In front of them, `connections` bounds what a client can hold, and `access` what it may ask.
//! `admission` shakes hands, and says who may be a node.
//! It may depend on `coordinator/`, `proto`, `telemetry` and `trust`, never on `node/`.

mod access;
mod admin;
mod admission;
mod answer;
mod backup;
mod connections;
mod coordinator;
mod http;
mod nodes;
pub mod operator;
mod page;
mod peer;
mod references;
mod telemetry;
mod traffic;

pub use access::{
    AccessSettings, HostName, KeyName, KeyUsage, Origin, Role, Secret, SecretError, Terms,
};
pub use admission::{AdmissionConfig, AdmissionError};
pub use backup::{Backup, BackupError, open_ledger};
pub use connections::ConnectionLimits;
pub use coordinator::{Config, Coordinator, Data, Observer, StartError, Stopped};
pub use lazaret_store::{Embedded, Etcd, EtcdSettings, Store};
pub use nodes::Patience;
pub use telemetry::{Webhook, WebhookError};
