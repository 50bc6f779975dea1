//! `lazaret node`, `plan`, `check` and `bench` as real processes, with a tiny model and a mock
//! coordinator.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod blame;
mod canaries;
mod commands;
mod coordinator;
mod evidence;
mod faults;
mod health;
mod joining;
mod model;
mod node;
mod qualifying;
mod remedies;
mod serving;
mod shaders;
