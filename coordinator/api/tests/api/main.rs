//! Bodies to tokens and tokens to events, on two small tokenizers built here.

#![cfg(test)]

mod output;
mod prompts;
mod requests;
mod sample;
