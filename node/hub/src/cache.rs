//! One repository in the hub's standard cache: `blobs/CHECKSUM`, links to those under
//! `snapshots/COMMIT`, and the commit in `refs/main`. `lazaret/COMMIT.json` is ours alone: it lists
//! all the commit's files, so that a complete snapshot can be told from a part of one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::client::{Listing, RemoteFile, is_checksum};
use crate::{HubError, Name, choose};

pub(crate) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, name: &Name) -> Self {
        let folder = format!("models--{}", name.repo.replace('/', "--"));
        Self { folder: root.join(&folder), locks: root.join(".locks").join(folder) }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, file: &RemoteFile) -> PathBuf {
        self.folder.join("blobs").join(file.checksum())
    }

    /// The model, if the cache has every file that the hub listed for it.
    pub fn known_complete(&self, name: &Name) -> Option<PathBuf> {
        let commit = self.main()?;
        let listing: Listing =
            serde_json::from_slice(&fs::read(self.listing(&commit)).ok()?).ok()?;
        let choice = choose(name, listing.files.iter().map(|file| file.path.as_str())).ok()?;
        let mut chosen = listing.files.iter().filter(|file| choice.files.contains(&file.path));
        chosen.all(|file| self.has(&commit, file)).then(|| choice.path_in(&self.snapshot(&commit)))
    }

    /// The model, judged by the files on disk alone, which another program may have put there.
    pub fn seemingly_complete(&self, name: &Name) -> Option<PathBuf> {
        let others = fs::read_dir(self.folder.join("snapshots")).ok()?.flatten().map(|e| e.path());
        self.main().map(|commit| self.snapshot(&commit)).into_iter().chain(others).find_map(
            |snapshot| {
                let files = files_under(&snapshot, "", 3);
                Some(choose(name, files.iter().map(String::as_str)).ok()?.path_in(&snapshot))
            },
        )
    }

    pub fn has(&self, commit: &str, file: &RemoteFile) -> bool {
        has_size(&self.snapshot(commit).join(&file.path), file.size)
    }

    /// Waits until no other program, Python's client included, is fetching the file.
    pub fn lock(&self, file: &RemoteFile) -> Result<File, HubError> {
        let path = self.locks.join(format!("{}.lock", file.checksum()));
        let lock = || {
            fs::create_dir_all(self.folder.join("blobs"))?;
            fs::create_dir_all(&self.locks)?;
            let lock = File::options().append(true).create(true).open(&path)?;
            if lock.try_lock().is_err() {
                tracing::info!("waiting for another download of {}", file.path);
                lock.lock()?;
            }
            Ok(lock)
        };
        lock().map_err(HubError::writing(&path))
    }

    pub fn link(&self, commit: &str, file: &RemoteFile) -> Result<(), HubError> {
        let path = self.snapshot(commit).join(&file.path);
        let link = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            if path.symlink_metadata().is_ok() {
                fs::remove_file(&path)?;
            }
            #[cfg(unix)]
            {
                let up = "../".repeat(file.path.split('/').count() + 1);
                if std::os::unix::fs::symlink(format!("{up}blobs/{}", file.checksum()), &path)
                    .is_ok()
                {
                    return Ok(());
                }
            }
            // As Python's client does on a file system with no links.
            fs::rename(self.blob(file), &path)
        };
        link().map_err(HubError::writing(&path))
    }

    pub fn record(&self, listing: &Listing) -> Result<(), HubError> {
        let json = serde_json::to_vec(listing).unwrap_or_default();
        let record = || {
            write(&self.listing(&listing.commit), &json)?;
            write(&self.folder.join("refs/main"), listing.commit.as_bytes())
        };
        match record() {
            // A cache that another program filled may be mounted read-only.
            Err(error) if self.main().as_ref() == Some(&listing.commit) => {
                tracing::debug!(%error, "the hub's list of files cannot be cached");
                Ok(())
            }
            result => result.map_err(HubError::writing(&self.folder)),
        }
    }

    fn main(&self) -> Option<String> {
        let commit = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_checksum(commit))
    }

    fn listing(&self, commit: &str) -> PathBuf {
        self.folder.join(format!("lazaret/{commit}.json"))
    }
}

pub(crate) fn has_size(path: &Path, size: u64) -> bool {
    fs::metadata(path).is_ok_and(|metadata| metadata.len() == size)
}

/// A reader that catches one of these files half written finds it invalid, and asks the hub.
fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, contents)
}

fn files_under(folder: &Path, prefix: &str, depth: usize) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.path().is_file() {
            files.push(name);
        } else if depth > 0 {
            files.extend(files_under(&entry.path(), &format!("{name}/"), depth - 1));
        }
    }
    files
}
