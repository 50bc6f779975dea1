//! Files' SHA-256, which is the hash that the hub lists. Each is remembered until its file changes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use lazaret_model::file_stamp;
use ring::digest::{Context, SHA256};

use super::manifest::is_hex;

pub(super) const BUFFER_BYTES: usize = 256 << 10;

/// Is told each piece's length, and may end the reading.
pub(super) type Advance<'a> = &'a mut dyn FnMut(u64) -> io::Result<()>;

pub(super) struct Digests {
    /// By a file's path, its stamp and its hash. The disk may be too full to keep them.
    known: Mutex<HashMap<PathBuf, (String, String)>>,
    folder: Option<PathBuf>,
}

impl Digests {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { known: Mutex::default(), folder }
    }

    pub fn of(&self, path: &Path, advance: Advance) -> io::Result<String> {
        // Opening a pipe would wait for ever.
        if !fs::metadata(path)?.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let file = File::open(path)?;
        if let Some(sha256) = self.recall(path, &file) {
            return Ok(sha256);
        }
        // Taken first, so that a change during the reading makes it stale.
        let stamp = file_stamp(path, &file.metadata()?);
        let sha256 = hex(hash(&file, advance)?);
        self.keep(path, stamp, &sha256);
        Ok(sha256)
    }

    /// The hash of `file`, which was opened at `path`, if that is known without reading it.
    pub fn recall(&self, path: &Path, file: &File) -> Option<String> {
        let stamp = file_stamp(path, &file.metadata().ok()?);
        let known = self.lock().get(path).filter(|known| known.0 == stamp).cloned();
        known.map(|known| known.1).or_else(|| {
            let entry = fs::read_to_string(self.entry(path)?).ok()?;
            Some(entry.strip_prefix(&stamp).filter(|sha256| is_hex(sha256, 64))?.into())
        })
    }

    /// For a file that was hashed as it was written.
    pub fn remember(&self, path: &Path, sha256: &str) -> io::Result<()> {
        self.keep(path, file_stamp(path, &fs::metadata(path)?), sha256);
        Ok(())
    }

    /// An entry that is cut short is not recalled, and one that is lacking costs only time.
    fn keep(&self, path: &Path, stamp: String, sha256: &str) {
        if let Some((folder, entry)) = self.folder.as_ref().zip(self.entry(path)) {
            let text = format!("{stamp}{sha256}");
            let _ = fs::create_dir_all(folder).and_then(|()| fs::write(entry, text));
        }
        self.lock().insert(path.into(), (stamp, sha256.into()));
    }

    fn entry(&self, path: &Path) -> Option<PathBuf> {
        let name = blake3::hash(path.as_os_str().as_encoded_bytes());
        Some(self.folder.as_ref()?.join(name.to_string()))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<PathBuf, (String, String)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn hash(mut bytes: impl Read, advance: Advance) -> io::Result<Context> {
    let (mut context, mut buffer) = (Context::new(&SHA256), vec![0; BUFFER_BYTES]);
    while let read @ 1.. = bytes.read(&mut buffer)? {
        context.update(&buffer[..read]);
        advance(read as u64)?;
    }
    Ok(context)
}

pub(super) fn hex(context: Context) -> String {
    context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From FIPS 180-2.
    const OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn a_file_is_read_once_across_restarts_and_again_when_it_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (path, new) = (folder.path().join("weights"), folder.path().join("new"));
        let hash_and_bytes_read = || {
            let (digests, mut read) = (Digests::new(Some(folder.path().join("digests"))), 0);
            let mut count = |bytes| {
                read += bytes;
                Ok(())
            };
            (digests.of(&path, &mut count).unwrap(), read)
        };
        fs::write(&path, "abc").unwrap();
        assert_eq!(hash_and_bytes_read(), (OF_ABC.into(), 3));
        assert_eq!(hash_and_bytes_read(), (OF_ABC.into(), 0));
        fs::write(&new, "abd").unwrap();
        fs::rename(&new, &path).unwrap();
        assert_ne!(hash_and_bytes_read().0, OF_ABC);
    }
}
