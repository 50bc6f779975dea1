//! `lazaret node`, `plan` and `bench` as real processes, with a tiny model and a mock coordinator.
#![allow(clippy::unwrap_used)]

mod commands;
mod coordinator;
mod faults;
mod joining;
mod model;
mod node;
mod serving;
