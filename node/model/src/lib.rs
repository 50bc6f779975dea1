//! Model files to a [`lazaret_graph::Graph`] and a model card: the GGUF and safetensors readers,
//! the architectures, and seeded random models for tests and benchmarks.
//!
//! Depends on the graph and the weight formats. It has no network, no async runtime and no device.
#![allow(dead_code)]

mod architectures;
mod config;
mod decoder;
mod error;
mod rope;
pub mod synthetic;
mod weights;

pub use error::{ModelError, Problem};
pub use rope::RopeOverride;
