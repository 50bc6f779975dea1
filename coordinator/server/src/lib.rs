//! The coordinator: one port for clients' HTTP and nodes' gRPC.
//!
//! It has three layers, and each knows only the next. `http` deals in routes and dialects,
//! `answer` in the inner request and its events, and `nodes` in tokens and who draws them.
//! It may depend on `coordinator/` and `proto`, never on `node/`.

mod admin;
mod answer;
mod backup;
mod coordinator;
mod http;
mod nodes;
pub mod operator;
mod page;
mod references;
mod telemetry;
mod traffic;

pub use backup::{Backup, BackupError, open_ledger};
pub use coordinator::{Config, Coordinator, Data, Observer, StartError, Stopped};
pub use lazaret_store::{Embedded, Etcd, EtcdSettings, Store};
pub use nodes::Patience;
