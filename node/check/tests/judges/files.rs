//! Where the models and the recordings are.

use std::path::{Path, PathBuf};

use lazaret_model::{LoadOptions, Model};

pub const SMOLLM2_FOLDER: &str = "smollm2/SmolLM2-135M-Instruct";
pub const SMOLLM2_GGUF: &str = "smollm2/SmolLM2-135M-Instruct-Q8_0.gguf";

fn in_repository(path: &str) -> PathBuf {
    // Cargo's value at run time comes first, so that the tests can be built elsewhere.
    let package =
        std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&package).join("../..").join(path)
}

pub fn fixture(name: &str) -> PathBuf {
    let set = std::env::var_os("LAZARET_FIXTURES").map(PathBuf::from);
    let path = set.unwrap_or_else(|| in_repository("target/fixtures")).join(name);
    assert!(path.exists(), "{} is missing: run `python tests/fixtures.py`", path.display());
    path
}

pub fn model(name: &str) -> Model {
    Model::open(&fixture(name), &LoadOptions::default()).unwrap()
}

pub fn recording(name: &str) -> Vec<u8> {
    let path = in_repository("tests/references").join(name);
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
