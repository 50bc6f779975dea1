//! Model files to a [`lazaret_graph::Graph`] and a model card: the GGUF and safetensors readers,
//! the architectures, and seeded random models for tests and benchmarks.
//!
//! Depends on the graph alone. It has no network, no async runtime and no device.

mod architectures;
mod card;
mod config;
mod decoder;
mod description;
mod error;
mod folder;
mod gguf;
mod hash;
mod mapped;
mod model;
mod outline;
mod rope;
mod settings;
pub mod synthetic;
mod tokenizer;
mod weights;

pub use card::{Card, SamplingDefaults};
pub use description::Description;
pub use error::{ModelError, Problem};
pub use hash::file_stamp;
pub use model::{LoadOptions, Model};
pub use outline::{files_of, has_header, outline};
pub use rope::RopeOverride;
