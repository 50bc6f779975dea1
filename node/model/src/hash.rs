//! The hash of a file of weights, remembered on disk because a large one takes many seconds.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use blake3::{Hash, Hasher};
use rayon::prelude::*;

use crate::Card;
use crate::mapped::Mapped;

/// Pieces are hashed in parallel. A file of one piece is not worth remembering.
const PIECE: usize = 16 << 20;

pub(crate) fn of_model(files: &[Mapped], card: &Card) -> [u8; 32] {
    let cache = cache_folder();
    let mut hasher = Hasher::new();
    for file in files {
        hasher.update(of_file(file, cache.as_deref()).as_bytes());
    }
    hasher.update(&serde_json::to_vec(card).unwrap_or_default());
    hasher.finalize().into()
}

fn cache_folder() -> Option<PathBuf> {
    let set = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    let cache = set.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(cache.join("lazaret/hashes"))
}

fn of_file(file: &Mapped, cache: Option<&Path>) -> Hash {
    let entry = cache
        .filter(|_| file.bytes.len() > PIECE)
        .map(|cache| cache.join(file_stamp(&file.path, &file.metadata)));
    let remembered = |entry: &PathBuf| Hash::from_hex(fs::read(entry).ok()?).ok();
    if let Some(hash) = entry.as_ref().and_then(remembered) {
        return hash;
    }
    let pieces: Vec<[u8; 32]> =
        file.bytes.par_chunks(PIECE).map(|piece| blake3::hash(piece).into()).collect();
    let hash = blake3::hash(pieces.as_flattened());
    if let Some(Err(error)) = entry.map(|entry| remember(&entry, hash)) {
        tracing::debug!(%error, "the model's hash cannot be cached, so the next start repeats it");
    }
    hash
}

/// An entry that is cut short does not parse, so there is no need to write it atomically.
fn remember(entry: &Path, hash: Hash) -> io::Result<()> {
    entry.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(entry, hash.to_hex().as_bytes())
}

/// Names a file's present contents without reading them: whatever changes those changes this.
pub fn file_stamp(path: &Path, metadata: &fs::Metadata) -> String {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let mut hasher = Hasher::new();
    hasher.update(format!("{path:?} {} {:?}", metadata.len(), metadata.modified()).as_bytes());
    // `cp -p` and `rsync` can put other bytes under the same size and modification time.
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let changed = (metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        hasher.update(format!("{changed:?}").as_bytes());
    }
    hasher.finalize().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_file_is_hashed_once_until_it_changes() {
        let folder = tempfile::tempdir().unwrap();
        let (path, cache) = (folder.path().join("weights"), folder.path().join("cache"));
        let hash = || of_file(&Mapped::open(&path).unwrap(), Some(&cache));
        let mut bytes = vec![0; PIECE + 1];
        fs::write(&path, &bytes).unwrap();
        let first = hash();

        let entry = fs::read_dir(&cache).unwrap().next().unwrap().unwrap().path();
        let planted = blake3::hash(b"planted");
        remember(&entry, planted).unwrap();
        assert_eq!(hash(), planted);
        fs::write(&entry, "cut sho").unwrap();
        assert_eq!(hash(), first);

        bytes[PIECE] = 1;
        fs::write(folder.path().join("new"), &bytes).unwrap();
        fs::rename(folder.path().join("new"), &path).unwrap();
        assert_ne!(hash(), first);
    }
}
