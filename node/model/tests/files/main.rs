//! Model files, sound and unsound. They are written here, so these tests need no fixtures. Whether
//! the numbers that come out are right is for the judges in `node/check`.
#![cfg(test)]

mod folder;
mod gguf;
mod mutation;
mod synthetic;
mod writer;
mod zaya;

use std::path::Path;

use lazaret_model::{LoadOptions, Model, ModelError};

fn open(path: &Path) -> Result<Model, ModelError> {
    Model::open(path, &LoadOptions::default())
}

#[track_caller]
fn assert_refused(result: Result<Model, ModelError>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
