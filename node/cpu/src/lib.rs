//! The CPU back end: runs a plan with the kernels of `lazaret-cpu-kernels`, and samples on the
//! host. With every flag off it is the reference that all other kernels are judged by.
//!
//! Depends on the graph, the back end contract and the kernels. It knows no file format.

mod backend;
mod host;
mod pass;
mod sampler;
mod values;
mod weights;

pub use backend::{CpuBackend, CpuOptions, memory, scratch_bytes};
pub use host::{default_threads, device, total_and_free_memory};
