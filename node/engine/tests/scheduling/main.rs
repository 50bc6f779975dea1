//! The engine on a back end that does no arithmetic, but whose tokens change if any page, slot,
//! role or count is wrong.
#![allow(clippy::unwrap_used)]

mod cache;
mod fake;
mod grammars;
mod pace;
mod random;
mod requests;
mod rig;
mod scores;
mod steps;
