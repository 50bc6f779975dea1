//! A file on its way. It takes its name only when it is whole and its hash is right.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use lazaret_proto::ModelFile;
use ring::digest::{Context, SHA256};

use super::digests::{Advance, hash, hex};

pub(super) struct Partial<'a> {
    pub wanted: &'a ModelFile,
    pub length: u64,
    path: PathBuf,
    file: File,
    sha256: Context,
}

impl<'a> Partial<'a> {
    /// Reads what an earlier attempt left, so that the hash is of what is really on the disk.
    pub fn open(path: PathBuf, wanted: &'a ModelFile, advance: Advance) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(&path)?;
        if file.metadata()?.len() > wanted.bytes {
            file.set_len(0)?;
        }
        let (length, sha256) = (file.metadata()?.len(), hash(&file, advance)?);
        Ok(Self { wanted, length, path, file, sha256 })
    }

    pub fn lacks(&self) -> u64 {
        self.wanted.bytes - self.length
    }

    /// No more than it [lacks](Self::lacks).
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.sha256.update(bytes);
        self.length += bytes.len() as u64;
        Ok(())
    }

    pub fn clear(&mut self) -> io::Result<()> {
        (self.length, self.sha256) = (0, Context::new(&SHA256));
        self.file.set_len(0)
    }

    pub fn is_right(&self) -> bool {
        self.lacks() == 0 && hex(self.sha256.clone()) == self.wanted.sha256
    }

    pub fn move_to(self, path: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::rename(&self.path, path)
    }
}
