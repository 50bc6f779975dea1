//! The CPU's kernels and the threads that run them. They know slices and shapes, and nothing of
//! graphs, plans or flags. Depends on the weight formats alone.
//!
//! Threads share out results, never the terms of one sum, so their number cannot alter a bit.

mod attention;
mod batch;
mod cache;
mod convolve;
mod exp;
mod float;
mod history;
mod memory;
pub mod plain;
mod pool;
mod product;
mod rope_store;
mod simd;

pub use attention::{Attention, SPLIT, Sharing};
pub use batch::{Heads, Matrix, Segment};
pub use cache::{KvCache, PAGE};
pub use convolve::Recent;
pub use exp::exp;
pub use history::{HISTORY, History};
pub use memory::at_least;
pub use pool::{GRAIN, Pool};
pub use product::{Finish, Operands, PackedWeights, Target};
pub use rope_store::RopeStore;
pub use simd::Isa;

/// The results that a tuned kernel sums side by side: weight rows, positions or elements of a head.
const STRIP: usize = 32;

/// One row's floats across a strip.
type Line = [f32; STRIP];

#[cfg(test)]
mod tests;
