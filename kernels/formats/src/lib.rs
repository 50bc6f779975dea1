//! How weights are stored: the types, their sizes, and what their bytes mean.
//!
//! Every quantised type is read through one shape, the [`Block`] of 32 weights, so that a kernel
//! or a repacker is written once for all of them. Depends on nothing else in the workspace.

mod block;
mod dequantise;
pub mod tiles;
mod weight_type;

pub use block::{BLOCK, Block, IQ4_VALUES};
pub use weight_type::WeightType;
