//! The llama-server lane: llama.cpp's server, on HRX or any other device, as a node's engine.
//!
//! A [`Lane`] takes the native engine's requests and gives its events, so all that is above it is
//! the same for both. Depends on the engine's types, the model readers, grammars and drills, and
//! knows nothing of the supervisor.
//!
//! ```text
//! lane ─a slot─▶ drawing ─HTTP on a private socket─▶ llama-server
//!   ▲─tokens────────┘                                  │
//!   ▲─marks of a GPU fault, exit───────────────────────┘
//! ```

mod completion;
mod dispatch;
mod drawing;
mod drills;
mod failure;
mod hand_over;
mod http;
mod lane;
mod lexicon;
mod marks;
mod options;
mod process;
mod setup;
mod slots;

pub use dispatch::{DECODE_SPLIT, DISABLE_DISPATCH, Dispatch, DispatchError, ONEBIT_DECODE_SPLIT};
pub use failure::{Cause, Failure};
pub use lane::{Command, Lane, News};
pub use options::{CLAIM_HOST_BUFFERS, ENGINE, Options, Place};
pub use process::LONGEST_ENDING;
pub use setup::Setup;
