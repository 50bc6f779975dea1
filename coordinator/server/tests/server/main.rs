//! A real coordinator on loopback, with nodes whose every reply the test writes.

#![cfg(test)]

mod audits;
mod client;
mod failover;
mod flags;
mod incidents;
mod joining;
mod operating;
mod puppet;
mod routes;
mod stores;
mod streams;
