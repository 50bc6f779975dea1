//! A GGUF file whose weights another engine runs.

use std::path::Path;

use crate::mapped::Mapped;
use crate::{Card, ModelError, Problem, gguf, hash};

/// What the file says of itself, whatever its architecture and its tensors' types.
pub struct Description {
    pub card: Card,
    pub vocab: usize,
    pub trained_context: usize,
    pub(crate) files: Vec<Mapped>,
}

impl Description {
    /// Takes any one shard, if the model has several.
    pub fn read(path: &Path) -> Result<Self, ModelError> {
        if path.is_dir() {
            return Err(Problem::Invalid("llama-server reads only GGUF files".into()).at(path));
        }
        gguf::describe(path)
    }

    /// The shard that llama.cpp must be given.
    pub fn first_file(&self) -> &Path {
        &self.files[0].path
    }

    /// The same as [`crate::Model::content_hash`], so that both engines can serve one stream.
    pub fn content_hash(&self) -> [u8; 32] {
        hash::of_model(&self.files, &self.card)
    }
}
