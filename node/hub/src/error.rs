//! Why a model could not be fetched.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("there is no file or folder {0:?}, and it is not a hub name (owner/repo[:QUANT])")]
    NoSuchPath(String),
    #[error("{0} is not a file or folder, and the hub has no such model: check the spelling")]
    NotFound(String),
    #[error(
        "{0} is not a file or folder, and the hub denies access to it: check the spelling, or, if \
         it is private or gated, accept its terms and set HF_TOKEN to a valid token"
    )]
    Denied(String),
    #[error("{0} is not in the cache, and HF_HUB_OFFLINE forbids downloading it")]
    Offline(String),
    #[error("{0} has no GGUF files, nor safetensors with a config.json and a tokenizer")]
    NoModel(String),
    #[error("{0} has safetensors and no GGUF files: leave out :QUANT, or name a GGUF repository")]
    NoGguf(String),
    #[error("{name} does not pick one GGUF model: write REPO:QUANT with one of {choices:?}")]
    Undecided { name: String, choices: Vec<String> },
    #[error("{name} lacks a shard of {file:?}")]
    MissingShard { name: String, file: String },
    #[error("cannot fetch {url}: {reason}. Try again: a download goes on from where it stopped")]
    Network { url: String, reason: String },
    #[error("{url} did not answer as the hub does ({reason}): check HF_ENDPOINT")]
    BadAnswer { url: String, reason: String },
    #[error("{0:?} arrived with the wrong checksum and was thrown away: try again")]
    Damaged(String),
    #[error("cannot write {}: {reason}. HF_HOME moves the cache", path.display())]
    Cache { path: PathBuf, reason: io::Error },
}

impl HubError {
    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |reason| Self::Cache { path: path.to_owned(), reason }
    }
}
