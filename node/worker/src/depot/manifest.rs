//! A model's identity: the names, sizes and hashes of its files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use lazaret_hub::stays_inside;
use lazaret_proto::{Manifest, ModelFile};

const ID_DIGITS: usize = 32;
const SHA256_DIGITS: usize = 64;

/// The same files give the same id, wherever they were found.
pub(super) fn new(source: &str, mut files: Vec<ModelFile>, is_folder: bool) -> Manifest {
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Manifest { id: id(&files, is_folder), files, is_folder, source: source.into(), hub: None }
}

fn id(files: &[ModelFile], is_folder: bool) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&[is_folder.into()]);
    for ModelFile { name, bytes, sha256 } in files {
        hasher.update(format!("{} {name} {bytes} {sha256}\n", name.len()).as_bytes());
    }
    hasher.finalize().to_hex()[..ID_DIGITS].into()
}

/// One that passes can be joined to the depot's paths.
pub(super) fn check(manifest: &Manifest) -> Result<(), String> {
    let mut names = BTreeSet::new();
    for ModelFile { name, sha256, .. } in &manifest.files {
        if !stays_inside(name) || !names.insert(name) {
            return Err(format!("{name:?} cannot be the name of one of a model's files"));
        }
        if !is_hex(sha256, SHA256_DIGITS) {
            return Err(format!("{sha256:?} is not a SHA-256"));
        }
    }
    match !names.is_empty() && manifest.id == id(&manifest.files, manifest.is_folder) {
        true => Ok(()),
        false => Err(format!("{:?} is not the id of the files that are listed", manifest.id)),
    }
}

pub(super) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub(super) fn bytes(manifest: &Manifest) -> u64 {
    manifest.files.iter().fold(0, |sum, file| sum.saturating_add(file.bytes))
}

/// What an engine is to open, if the files are in `folder`.
pub(super) fn path_in(manifest: &Manifest, folder: &Path) -> PathBuf {
    match manifest.files.first() {
        Some(first) if !manifest.is_folder => folder.join(&first.name),
        _ => folder.to_owned(),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn of(names: &[&str]) -> Manifest {
        let file =
            |name: &&str| ModelFile { name: (*name).into(), bytes: 3, sha256: "a".repeat(64) };
        new("org/model", names.iter().map(file).collect(), true)
    }

    #[test]
    fn an_id_follows_the_files_and_neither_their_order_nor_their_source() {
        let first = of(&["a", "b/c"]);
        assert_eq!(check(&first), Ok(()));
        assert_eq!(new("/elsewhere", of(&["b/c", "a"]).files, true).id, first.id);
        let mut other = first.clone();
        other.files[0].sha256 = "b".repeat(64);
        assert!(check(&other).unwrap_err().contains("is not the id"));
    }

    #[test]
    fn a_manifest_names_nothing_outside_its_folder() {
        for names in [&["../a"][..], &["/a"], &["a/./b"], &["a\n"], &[""], &["a", "a"], &[]] {
            assert!(check(&of(names)).is_err(), "{names:?}");
        }
        let file = ModelFile { name: "a".into(), bytes: 1, sha256: "../".repeat(21) + "a" };
        assert!(check(&new("", vec![file], false)).unwrap_err().contains("not a SHA-256"));
    }
}
