//! The CPU's kernels and the threads that run them. They know slices and shapes, and nothing of
//! graphs, plans or flags. Depends on the weight formats alone.
//!
//! Threads share out results, never the terms of one sum, so their number cannot alter a bit.

mod batch;
mod cache;
mod exp;
mod mapping;
pub mod plain;
mod pool;
mod simd;

pub use batch::{Heads, Matrix, Segment};
pub use cache::{KvCache, PAGE};
pub use exp::exp;
pub use pool::Pool;
pub use simd::Isa;
