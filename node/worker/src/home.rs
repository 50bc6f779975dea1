//! A node's own folder under `--data-dir`, which gives it the same name and memory after a restart.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use lazaret_trust::Credentials;
use tracing::warn;

/// Holds the name of the GPU that the node last ran on.
const GPU_FILE: &str = "gpu";
const ASSIGNMENTS_FILE: &str = "assignments";

pub(crate) struct Home {
    pub name: String,
    /// None if nothing is to be kept.
    folder: Option<PathBuf>,
    /// The CPU's answers to the canaries, shared by all the nodes of one `--data-dir`.
    pub references: Option<PathBuf>,
    /// What the node calls and answers with.
    pub credentials: Credentials,
    _lock: Option<File>,
}

impl Home {
    /// Takes the first folder for its name that no running node holds. A node with no name is
    /// called after that folder: the host's name, then `HOST-2` and so on.
    pub fn open(data_dir: Option<&Path>, name: Option<&str>) -> io::Result<Self> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let (base, credentials) = (name.unwrap_or(&host), Credentials::default());
        let Some(data_dir) = data_dir else {
            warn!("with no --data-dir, this node forgets its incidents and remedies when it stops");
            let name = base.into();
            return Ok(Self { name, folder: None, references: None, credentials, _lock: None });
        };
        let mut number = 0;
        loop {
            number += 1;
            let numbered = match (number, name) {
                (1, _) => base.to_owned(),
                (_, None) => format!("{base}-{number}"),
                (_, Some(_)) => format!("{base}+{number}"),
            };
            let folder = data_dir.join("nodes").join(file_name(&numbered));
            fs::create_dir_all(&folder)?;
            let lock = File::create(folder.join("lock"))?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => continue,
                locked => locked?,
            }
            let (name, references) = (name.map_or(numbered, Into::into), references(data_dir));
            let (folder, references) = (Some(folder), Some(references));
            return Ok(Self { name, folder, references, credentials, _lock: Some(lock) });
        }
    }

    pub fn certificate(&self) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join("certificate.pem"))
    }

    pub fn journal(&self, model: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{}.journal", file_name(model))))
    }

    pub fn assignments(&self) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(ASSIGNMENTS_FILE))
    }

    /// Where the other nodes of its data directory keep theirs, if they have any.
    pub fn others_assignments(&self) -> io::Result<Vec<PathBuf>> {
        let Some(all) = self.folder.as_deref().and_then(Path::parent) else {
            return Ok(Vec::new());
        };
        let folders = fs::read_dir(all)?.flatten().map(|entry| entry.path());
        let others = folders.filter(|other| other.is_dir() && Some(other) != self.folder.as_ref());
        Ok(others.map(|folder| folder.join(ASSIGNMENTS_FILE)).collect())
    }

    pub fn last_gpu(&self) -> Option<String> {
        Some(fs::read_to_string(self.folder.as_ref()?.join(GPU_FILE)).ok()?.trim().to_owned())
    }

    pub fn remember_gpu(&self, gpu: Option<&str>) {
        let Some(path) = self.folder.as_ref().map(|folder| folder.join(GPU_FILE)) else { return };
        match gpu {
            Some(name) => keep(&path, name.as_bytes()),
            None => drop(fs::remove_file(path)),
        }
    }
}

pub(crate) fn references(data_dir: &Path) -> PathBuf {
    data_dir.join("references")
}

/// Any name as one file's, and never the same as another's.
fn file_name(name: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.:+".contains(c);
    if name.chars().all(plain) && !name.starts_with('.') && (1..=200).contains(&name.len()) {
        return name.to_owned();
    }
    let readable: String = name.chars().take(64).map(|c| if plain(c) { c } else { '_' }).collect();
    format!("{readable}~{:.16}", blake3::hash(name.as_bytes()).to_hex().as_str())
}

/// Replaces a file whole, so that a machine that stops leaves the old one or the new. A full disk
/// is no reason to stop serving, so a failure is only logged.
pub(crate) fn keep(path: &Path, bytes: &[u8]) {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        let draft = path.with_added_extension(format!("{}.new", std::process::id()));
        fs::create_dir_all(folder)?;
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(folder)?.sync_all()
    };
    if let Err(error) = write() {
        warn!("cannot write {}: {error}", path.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leaves_the_folder_or_shares_a_file_with_another() {
        assert_eq!(file_name("gpu-1.example"), "gpu-1.example");
        assert!(file_name("..").starts_with("..~"));
        assert!(file_name("Qwen/Qwen3-4B").starts_with("Qwen_Qwen3-4B~"));
        assert_ne!(file_name("a/b"), file_name("a b"));
        assert!(file_name(&"x".repeat(999)).len() < 100);
    }
}
