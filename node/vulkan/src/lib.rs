//! The Vulkan back end.
//!
//! A plan is *lowered* (`lower`) into dispatches that say what they read and write; a `program`
//! derives the barriers from that; a `frame` records programs once for each shape of step and
//! submits them. Only `api`, the wrapper around Vulkan itself, has `unsafe` in it.
//!
//! Depends on the back end contract, the graph and the shaders.

mod api;
mod backend;
mod dispatch;
mod ferry;
mod fit;
mod frame;
mod gpu;
mod inputs;
mod lower;
mod placement;
mod program;
mod programs;
mod survey;
mod tuning;
mod upload;

pub use api::validation_errors;
pub use backend::{VulkanBackend, VulkanOptions};
pub use fit::memory;
pub use gpu::{Gpu, Overrides, devices};
pub use survey::{Absence, Sighting, survey};
