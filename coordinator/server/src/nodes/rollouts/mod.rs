//! Carries rollouts out. The planner in `lazaret_fleet` decides: this gathers what it asks for, and
//! stores what it decides.

mod commands;
mod examine;
mod executor;
mod watch;

pub(crate) use executor::run_rollouts;
