//! A real coordinator on loopback, with nodes whose every reply the test writes.

#![cfg(test)]

mod admission;
mod audits;
mod browsers;
mod client;
mod connections;
mod failover;
mod flags;
mod incidents;
mod joining;
mod keyholder;
mod keys;
mod metrics;
mod models;
mod operating;
mod puppet;
mod quotas;
mod routes;
mod stores;
mod streams;
