//! The folder of the models that Lazaret has fetched, shared by the nodes of one data directory.
//!
//! ```text
//! depot/ID/manifest         what the folder is for, and the mark that Lazaret made it
//! depot/ID/partial/SHA256   a file on its way
//! depot/ID/files/NAME       a file that has come whole, with the right hash
//! depot/locks/ID.use        shared by those who use the folder, and taken alone to delete it
//! depot/locks/ID.fetch      taken alone to write in it
//! ```

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use lazaret_proto::{Manifest, ModelFile, StoredModel};
use prost::Message;

use super::manifest;

pub(super) struct Shelf(PathBuf);

/// One model's folder, which need not exist yet.
pub(super) struct Slot {
    shelf: PathBuf,
    pub manifest: Manifest,
}

impl Shelf {
    pub fn new(data_dir: &Path) -> Self {
        Self(std::path::absolute(data_dir).unwrap_or(data_dir.into()).join("depot"))
    }

    pub fn data_dir(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    pub fn digests(&self) -> PathBuf {
        self.0.join("digests")
    }

    /// The manifest must have been checked.
    pub fn slot(&self, manifest: Manifest) -> Slot {
        Slot { shelf: self.0.clone(), manifest }
    }

    /// Those that Lazaret made, complete or not. Whatever else lies here is passed over.
    pub fn slots(&self) -> Vec<Slot> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let slot = |entry: fs::DirEntry| {
            let found = Manifest::decode(&*fs::read(entry.path().join("manifest")).ok()?).ok()?;
            let is_ours = manifest::check(&found).is_ok() && entry.file_name() == *found.id;
            is_ours.then(|| self.slot(found))
        };
        let mut slots: Vec<_> = folders.filter_map(slot).collect();
        slots.sort_by(|a, b| a.manifest.id.cmp(&b.manifest.id));
        slots
    }

    /// The slot that a path leads into, as one on a command line may.
    pub fn slot_around(&self, path: &Path) -> Option<Slot> {
        let path = path.canonicalize().ok()?;
        let has_it =
            |slot: &Slot| slot.folder().canonicalize().is_ok_and(|it| path.starts_with(it));
        self.slots().into_iter().find(has_it)
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(if self.0.exists() { &self.0 } else { self.data_dir() })?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

impl Slot {
    pub fn folder(&self) -> PathBuf {
        self.shelf.join(&self.manifest.id)
    }

    pub fn files(&self) -> PathBuf {
        self.folder().join("files")
    }

    pub fn partial(&self, file: &ModelFile) -> PathBuf {
        self.folder().join("partial").join(&file.sha256)
    }

    /// It is not pruned while this is held.
    pub fn claim(&self) -> io::Result<File> {
        let lock = self.lock_file("use")?;
        lock.lock_shared()?;
        Ok(lock)
    }

    /// The right to write in it, unless another has that.
    pub fn try_to_fetch(&self) -> io::Result<Option<File>> {
        self.take_alone("fetch")
    }

    /// The right to delete it, unless it is claimed.
    pub fn try_to_clear(&self) -> io::Result<Option<File>> {
        self.take_alone("use")
    }

    pub fn prepare(&self) -> io::Result<()> {
        let (folder, draft) = (self.folder(), self.folder().join("manifest.new"));
        fs::create_dir_all(folder.join("partial"))?;
        fs::write(&draft, self.manifest.encode_to_vec())?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, folder.join("manifest"))
    }

    /// The manifest goes last, so that what an interruption leaves is still known for Lazaret's.
    pub fn clear(&self) -> io::Result<()> {
        let mut large = [self.files(), self.folder().join("partial")].into_iter();
        large.try_for_each(|it| if it.exists() { fs::remove_dir_all(it) } else { Ok(()) })?;
        fs::remove_dir_all(self.folder())
    }

    /// By its size alone.
    pub fn has(&self, file: &ModelFile) -> bool {
        length(&self.files().join(&file.name)) == Some(file.bytes)
    }

    pub fn is_complete(&self) -> bool {
        self.manifest.files.iter().all(|file| self.has(file))
    }

    /// With the bytes that have come so far.
    pub fn report(&self) -> StoredModel {
        let Manifest { id, source, files, .. } = &self.manifest;
        let so_far = |file: &ModelFile| match self.has(file) {
            true => file.bytes,
            false => length(&self.partial(file)).unwrap_or(0).min(file.bytes),
        };
        let bytes = files.iter().map(so_far).sum();
        StoredModel { manifest_id: id.clone(), source: source.clone(), bytes }
    }

    fn take_alone(&self, purpose: &str) -> io::Result<Option<File>> {
        let lock = self.lock_file(purpose)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// These are never deleted: two processes could then each hold a lock of the same name.
    fn lock_file(&self, purpose: &str) -> io::Result<File> {
        let locks = self.shelf.join("locks");
        fs::create_dir_all(&locks)?;
        let path = locks.join(format!("{}.{purpose}", self.manifest.id));
        File::options().read(true).append(true).create(true).open(path)
    }
}

fn length(path: &Path) -> Option<u64> {
    Some(fs::metadata(path).ok()?.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_that_holds_its_own_manifest_is_a_slot() {
        let data = tempfile::tempdir().unwrap();
        let shelf = Shelf::new(data.path());
        let [ours, linked] = ["a", "b"].map(|name| shelf.slot(manifest::tests::of(&[name])));
        [&ours, &linked].into_iter().for_each(|slot| slot.prepare().unwrap());
        fs::rename(linked.folder(), shelf.0.join("backup")).unwrap();
        std::os::unix::fs::symlink("backup", linked.folder()).unwrap();
        fs::create_dir(shelf.0.join("0".repeat(32))).unwrap();
        let ids: Vec<_> = shelf.slots().into_iter().map(|slot| slot.manifest.id).collect();
        assert_eq!(ids, [ours.manifest.id]);
    }

    #[test]
    fn a_slot_that_is_claimed_cannot_be_cleared_and_has_one_writer() {
        let data = tempfile::tempdir().unwrap();
        let slot = Shelf::new(data.path()).slot(manifest::tests::of(&["a"]));
        let held = (slot.claim().unwrap(), slot.try_to_fetch().unwrap().unwrap());
        assert!(slot.try_to_clear().unwrap().is_none() && slot.try_to_fetch().unwrap().is_none());
        drop(held);
        assert!(slot.try_to_clear().unwrap().is_some());
    }
}
