//! Our numbers against outside judges: transformers, llama.cpp, and the `gguf` and `tokenizers`
//! packages. What they said is in `tests/references`, with the script that asked them.
//! `--nocapture` shows every figure.
#![cfg(test)]

mod dequantising;
mod files;
mod inspection;
mod llama_cpp;
mod reference;
mod route;
mod token_ids;
mod transformers;
