//! A real coordinator on loopback, with nodes whose every reply the test writes.

#![cfg(test)]

mod client;
mod failover;
mod joining;
mod puppet;
mod routes;
mod streams;
