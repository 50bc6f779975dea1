//! Files mapped into memory, so that weights are read from the page cache and never copied.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::{ModelError, Problem};

#[derive(Clone)]
pub(crate) struct Mapped {
    pub path: PathBuf,
    /// As it was when the file was mapped.
    pub metadata: Metadata,
    pub bytes: Bytes,
}

impl Mapped {
    pub fn open(path: &Path) -> Result<Self, ModelError> {
        Self::map(path).map_err(|error| Problem::Unreadable(error).at(path))
    }

    /// Opens one of `count` files that hold a model between them. They count from 1.
    pub fn open_shard(path: &Path, number: usize, count: usize) -> Result<Self, ModelError> {
        match path.try_exists() {
            Ok(false) => Err(Problem::MissingShard { number, count }.at(path)),
            _ => Self::open(path),
        }
    }

    #[allow(unsafe_code)]
    fn map(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for ever.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        // SAFETY: the mapping is read-only, and holds as long as nothing rewrites the file in place.
        // Downloads are renamed into place, which leaves a mapping of the old file intact.
        let map = unsafe { memmap2::Mmap::map(&file)? };
        Ok(Self {
            path: path.to_owned(),
            metadata: file.metadata()?,
            bytes: Bytes::from_owner(map),
        })
    }
}

/// Recognises what a failed download leaves in place of a file.
pub(crate) fn stand_in(bytes: &[u8]) -> Option<Problem> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(512)]).to_lowercase();
    let start = start.trim_start_matches('\u{feff}').trim_start();
    if ["<!doctype", "<html", "<head", "<?xml", "<!--"].iter().any(|tag| start.starts_with(tag)) {
        Some(Problem::WebPage)
    } else {
        start.starts_with("version https://git-lfs").then_some(Problem::LfsPointer)
    }
}
