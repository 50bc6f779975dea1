//! The engine: turns requests into steps for a back end, and their outputs into tokens.
//!
//! The [`Scheduler`] and its page table are plain data structures. [`Engine`] joins them to a
//! [`lazaret_backend::Backend`]. There is no device, thread or I/O in here.

mod adjustments;
mod engine;
mod event;
mod pages;
mod request;
mod scheduler;
mod sequence;

pub use engine::{Engine, EngineFault};
pub use event::{Event, Finish};
pub use request::{Refusal, Request, RequestId};
pub use scheduler::{Load, Scheduler, Settings};
