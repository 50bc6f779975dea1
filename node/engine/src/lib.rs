//! The engine: turns requests into steps for a back end, and their outputs into tokens.
//!
//! The [`Scheduler`] and its page table are plain data structures. [`Engine`] joins them to a
//! [`lazaret_backend::Backend`], to a clock and to the threads that follow grammars. There is no
//! device or I/O in here.

mod adjustments;
mod engine;
mod event;
mod pace;
mod pages;
mod request;
mod scheduler;
mod sequence;

pub use engine::{Engine, EngineFault};
pub use event::{Event, Finish, StepTime};
pub use lazaret_grammar::{Compiler, Grammar, GrammarError, Tokenizer, Trials};
pub use request::{Refusal, Request, RequestId, Scoring};
pub use scheduler::{Load, Scheduler, Settings};
