//! What a path or a hub name stands for, and what that model needs. Blocking.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use lazaret_hub::{HubError, Listed, ListedFile, Repository};
use lazaret_loader::default_name;
use lazaret_model::has_header;
use lazaret_proto::{Footprint, HubPlace, InspectRequest, Inspection, Manifest, ModelFile};
use tonic::Status;

use super::digests::{hash, hex};
use super::leash::Leash;
use super::{Depot, manifest};

impl Depot {
    pub(super) fn inspect(
        &self,
        InspectRequest { source, ask_hub }: InspectRequest,
        leash: &Leash,
    ) -> Result<Inspection, Status> {
        let named = self.config.models.iter().find(|served| served.name == source);
        let model = named.map_or(&source, |served| &served.model);
        match self.resolve(model) {
            Some(path) => {
                let name = named.map_or_else(|| default_name(&source), |it| it.name.clone());
                self.inspect_here(model, &path, name, leash)
            }
            None if ask_hub => self.inspect_hub(model).or_else(|failure| {
                // A model that was fetched before can be added again with no way to its source.
                self.inspect_shelf(model).ok_or(failure)
            }),
            None => Err(Status::not_found(format!("there is no {source:?} here"))),
        }
    }

    fn inspect_here(
        &self,
        model: &str,
        path: &Path,
        default_name: String,
        leash: &Leash,
    ) -> Result<Inspection, Status> {
        // First, so that a file that is no model is not read to its end.
        let footprint = self.footprint(path).map_err(unusable)?;
        let source = if Path::new(model).exists() { &path.to_string_lossy() } else { model };
        let manifest = self.describe(source, path, &mut |_| leash.check()).map_err(unusable)?;
        manifest::check(&manifest).map_err(unusable)?;
        Ok(Inspection {
            content_hash: self.content_hash(path).unwrap_or_default(),
            manifest: Some(manifest),
            footprint: Some(footprint),
            default_name,
            is_here: true,
        })
    }

    /// Opening a folder can take as much memory as its experts, so only an engine does that.
    fn content_hash(&self, path: &Path) -> Option<String> {
        if path.is_file() {
            let model = self.config.options.read(path).ok()?;
            return Some(blake3::Hash::from(model.content_hash()).to_string());
        }
        let path = path.canonicalize().ok()?;
        self.lanes.all().into_iter().find_map(|lane| {
            let is_it = lane.loaded.get()?.path.canonicalize().ok()? == path;
            is_it.then(|| lane.report.read(|status| status.content_hash.clone()))
        })
    }

    fn inspect_shelf(&self, model: &str) -> Option<Inspection> {
        let slots = self.shelf.as_ref()?.slots().into_iter();
        let of_it = slots.filter(|slot| slot.manifest.source == model && slot.is_complete());
        let slot =
            of_it.max_by_key(|it| fs::metadata(it.files()).and_then(|it| it.modified()).ok())?;
        let path = manifest::path_in(&slot.manifest, &slot.files());
        let default_name = match Path::new(model).file_name().filter(|_| model.starts_with('/')) {
            Some(folder) if slot.manifest.is_folder => folder.to_string_lossy().into(),
            Some(_) => default_name(&path.to_string_lossy()),
            None => model.into(),
        };
        let (footprint, manifest) = (Some(self.footprint(&path).ok()?), Some(slot.manifest));
        Some(Inspection { manifest, footprint, default_name, ..Inspection::default() })
    }

    /// The readers are given files of the right lengths, which hold nothing after their headers.
    fn inspect_hub(&self, model: &str) -> Result<Inspection, Status> {
        let (repository, Listed { files, is_folder }) =
            Repository::list(&self.hub, model).map_err(hub_status)?;
        let first = files.first().filter(|_| !is_folder).map_or("", ListedFile::path);
        let folder = first.rfind('/').map_or("", |slash| &first[..=slash]).to_owned();
        let no_scratch = |error| Status::unavailable(format!("cannot write a header: {error}"));
        let scratch = tempfile::tempdir()
            .or_else(|error| tempfile::tempdir_in(self.config.data_dir.as_ref().ok_or(error)?))
            .map_err(no_scratch)?;
        let mut listed = Vec::new();
        for file in &files {
            let (start, sha256) = start_and_hash(&repository, file).map_err(hub_status)?;
            let name = file.path().strip_prefix(&folder).unwrap_or(file.path()).to_owned();
            write_sparse(&scratch.path().join(&name), &start, file.size()).map_err(no_scratch)?;
            listed.push(ModelFile { name, bytes: file.size(), sha256 });
        }
        let (repo, commit) = (repository.repo().into(), repository.commit().into());
        let hub = Some(HubPlace { repo, commit, folder });
        let manifest = Manifest { hub, ..manifest::new(model, listed, is_folder) };
        manifest::check(&manifest).map_err(unusable)?;
        let footprint = self.footprint(&manifest::path_in(&manifest, scratch.path()));
        let scratch_name = scratch.path().to_string_lossy();
        let footprint = footprint.map_err(|why| why.replace(&*scratch_name, repository.repo()));
        Ok(Inspection {
            manifest: Some(manifest),
            footprint: Some(footprint.map_err(unusable)?),
            default_name: model.into(),
            ..Inspection::default()
        })
    }

    fn footprint(&self, path: &Path) -> Result<Footprint, String> {
        let needs = self.config.options.needs(path).map_err(|error| error.to_string())?;
        Ok(Footprint {
            weights_bytes: needs.weights,
            cpu_scratch_bytes: needs.cpu_scratch,
            gpu_scratch_bytes: needs.gpu_scratch,
            kv_bytes_per_token: needs.kv_per_token,
            trained_context: u32::try_from(needs.trained_context).unwrap_or(u32::MAX),
        })
    }
}

/// The header of a file of weights, or all of any other.
fn start_and_hash(from: &Repository, file: &ListedFile) -> Result<(Vec<u8>, String), HubError> {
    let has_weights = [".gguf", ".safetensors"].iter().any(|end| file.path().ends_with(end));
    if let Some(sha256) = file.sha256().filter(|_| has_weights) {
        return Ok((from.read_start(file, has_header)?, sha256));
    }
    let bytes = from.read(file)?;
    let sha256 = hash(&*bytes, &mut |_| Ok(())).map(hex).unwrap_or_default();
    Ok((bytes, sha256))
}

fn write_sparse(path: &Path, start: &[u8], length: u64) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::create(path)?;
    file.write_all(start)?;
    file.set_len(length)
}

fn unusable(why: impl ToString) -> Status {
    Status::failed_precondition(why.to_string())
}

fn hub_status(error: HubError) -> Status {
    match error {
        HubError::NoSuchPath(_) | HubError::NotFound(_) => Status::not_found(error.to_string()),
        HubError::Offline(_)
        | HubError::Network { .. }
        | HubError::BadAnswer { .. }
        | HubError::Damaged(_)
        | HubError::Cache { .. } => Status::unavailable(error.to_string()),
        _ => unusable(error),
    }
}
