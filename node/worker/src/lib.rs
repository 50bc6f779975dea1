//! A node: one supervised engine process for each model, the gRPC service in front of them, and the
//! links to its coordinators. Depends on the engine, the checks, the loader and the protocol,
//! never on `coordinator/`.
//!
//! ```text
//! service ─orders─▶ supervisor ─pipe─▶ child (engine)
//!    ▲─updates, by request─┘└─status─▶ join ─▶ coordinators
//! ```

mod answer;
mod care;
mod child;
mod convert;
mod health;
mod home;
mod job;
mod join;
mod messages;
mod meter;
mod node;
mod pipe;
mod process;
mod relay;
mod report;
mod service;
mod session;
mod starter;
mod supervisor;

pub use child::run_engine;
pub use node::{Config, NodeError, ServedModel, run};
pub use process::ENGINE_COMMAND;
