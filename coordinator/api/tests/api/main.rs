//! Bodies to tokens and tokens to events, on two small tokenizers built here.

#![cfg(test)]

mod calls;
mod custom_tools;
mod dialects;
mod families;
mod grammars;
mod hostile;
mod judge;
mod output;
mod plain;
mod prompts;
mod reasoning;
mod requests;
mod sample;
