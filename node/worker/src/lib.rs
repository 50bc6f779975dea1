//! A node: one supervised engine process for each model, the gRPC service in front of them, and the
//! links to its coordinators; or, for `lazaret check`, one engine process alone. Depends on the
//! engine, the checks, the loader and the protocol, never on `coordinator/`.
//!
//! ```text
//! service ─orders─▶ supervisor ─pipe─▶ child (engine)
//!    ▲─updates, by request─┘└─status─▶ join ─▶ coordinators
//! ```
//!
//! The way to a supervisor is a lane. The depot opens and closes those of the models that
//! coordinators assign.

mod answer;
mod care;
mod check;
mod child;
mod convert;
mod cost;
mod depot;
mod health;
mod home;
mod job;
mod join;
mod kernel_log;
mod lane_plan;
mod lanes;
mod llama_server;
mod messages;
mod meter;
mod node;
mod phases;
mod pipe;
mod probes;
mod process;
mod relay;
mod report;
mod sensors;
mod service;
mod session;
mod solo;
mod starter;
mod supervisor;

pub use check::{Checker, Testbed};
pub use child::run_engine;
pub use lane_plan::LanePlan;
pub use node::{Config, NodeError, ServedModel, run};
pub use process::ENGINE_COMMAND;
