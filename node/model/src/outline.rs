//! What can be known of a model before its weights are read, or have even arrived.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use lazaret_graph::Graph;

use crate::{LoadOptions, ModelError, folder, gguf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    Whole,
    /// The files may hold zeros after their headers.
    Shapes,
}

/// A graph that is good for its sizes and cannot be run. The files must have their full lengths,
/// but only their headers need be real.
pub fn outline(path: &Path, options: &LoadOptions) -> Result<Arc<Graph>, ModelError> {
    let open = if path.is_dir() { folder::open } else { gguf::open };
    Ok(open(path, options, Reading::Shapes)?.graph)
}

/// Whether the start of a GGUF or safetensors file has all that [`outline`] reads of it. So it has
/// if it is neither, since more would not help.
pub fn has_header(start: &[u8]) -> bool {
    match start.split_first_chunk() {
        None => false,
        Some(_) if start.starts_with(b"GGUF") => gguf::has_header(&Bytes::copy_from_slice(start)),
        Some((length, rest)) => {
            !(rest.len() as u64 + 1..=folder::LONGEST_HEADER).contains(&u64::from_le_bytes(*length))
        }
    }
}

/// Every file that opening the model reads, and no other that lies beside them: a GGUF's shards in
/// order, or a folder's files by name.
pub fn files_of(path: &Path) -> Result<Vec<PathBuf>, ModelError> {
    if path.is_dir() { folder::files(path) } else { gguf::files(path) }
}
