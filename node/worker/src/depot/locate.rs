//! Finding a model's files among those that the machine has.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use lazaret_model::{ModelError, files_of};
use lazaret_proto::{Manifest, ModelFile};

use super::digests::Advance;
use super::{Depot, manifest};

/// All of a model's files, with the right hashes.
pub(super) struct Located {
    pub folder: PathBuf,
    /// Keeps them from being pruned, if they are on the shelf.
    pub _claim: Option<File>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("cannot read {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
}

impl Depot {
    /// Where a path or a hub name leads on this machine, with the hub not asked.
    pub(super) fn resolve(&self, source: &str) -> Option<PathBuf> {
        let offline = lazaret_hub::Settings { offline: true, ..self.hub.clone() };
        std::path::absolute(lazaret_hub::resolve_with(&offline, source, &mut ()).ok()?).ok()
    }

    /// Hashes the model at `path`, and no other file that lies beside it.
    pub(super) fn describe(
        &self,
        source: &str,
        path: &Path,
        advance: Advance,
    ) -> Result<Manifest, Unusable> {
        let mut files = Vec::new();
        for file in files_of(path)? {
            let name = file.strip_prefix(folder_of(path)).ok().and_then(Path::to_str);
            let mut read = || {
                let name = name.ok_or_else(|| io::Error::other("its name is not UTF-8"))?.into();
                let (sha256, bytes) =
                    (self.digests.of(&file, advance)?, fs::metadata(&file)?.len());
                Ok(ModelFile { name, bytes, sha256 })
            };
            files.push(read().map_err(|error| Unusable::Unreadable(file.clone(), error))?);
        }
        Ok(manifest::new(source, files, path.is_dir()))
    }

    /// The user's own files where the manifest says that they came from, if they are the same.
    pub(super) fn at_its_source(&self, wanted: &Manifest, advance: Advance) -> Option<Located> {
        let path = self.resolve(&wanted.source)?;
        let folder = folder_of(&path);
        let has_size = |file: &ModelFile| {
            fs::metadata(folder.join(&file.name)).is_ok_and(|found| found.len() == file.bytes)
        };
        let is_same = wanted.files.iter().all(has_size)
            && self.describe(&wanted.source, &path, advance).is_ok_and(|it| it.id == wanted.id);
        let claim = || self.shelf.as_ref()?.slot_around(&path)?.claim().ok();
        is_same.then(|| Located { folder: folder.into(), _claim: claim() })
    }

    /// Whether the file is in `folder`, with the right hash.
    pub(super) fn has(
        &self,
        folder: &Path,
        file: &ModelFile,
        advance: Advance,
    ) -> io::Result<bool> {
        match self.digests.of(&folder.join(&file.name), advance) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => Ok(found? == file.sha256),
        }
    }
}

fn folder_of(model: &Path) -> &Path {
    if model.is_dir() { model } else { model.parent().unwrap_or(model) }
}
