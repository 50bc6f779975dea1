//! Back ends made of two others. [`Layered`] runs a model's first layers on the CPU and the rest
//! on a GPU. [`HandOver`] runs prompts on one device and generated tokens on another.
//!
//! Which device runs a row's layer depends on the layer and the row's role alone, and all that
//! crosses is copied to the bit. So each keeps the same-bits contract if its two members do.
//!
//! Depends on the back end contract and the CPU back end. It chooses no device.

mod hand_over;
mod layered;
mod pair;

pub use hand_over::HandOver;
pub use layered::Layered;
