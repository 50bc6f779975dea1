//! Turns a MODEL argument into a local path, downloading it from the Hugging Face hub if need be,
//! into the cache that Python's client uses. Blocking. Depends on nothing else in the workspace.
//!
//! The `hf-hub` crate is not used because it starts an interrupted download again from byte 0.

mod cache;
mod choice;
mod client;
mod download;
mod error;
mod name;
mod progress;
mod repository;
mod settings;

use std::path::{Path, PathBuf};

use cache::Cache;
use choice::choose;
use client::Client;
pub use client::stays_inside;
pub use error::HubError;
use name::Name;
pub use progress::{Progress, ProgressBar};
pub use repository::{Listed, ListedFile, Repository};
pub use settings::Settings;

/// A path that exists is returned as it is. Anything else is `owner/repo[:QUANT]`.
pub fn resolve(model: &str, progress: &mut dyn Progress) -> Result<PathBuf, HubError> {
    resolve_with(&Settings::from_variables(|name| std::env::var(name).ok()), model, progress)
}

pub fn resolve_with(
    settings: &Settings,
    model: &str,
    progress: &mut dyn Progress,
) -> Result<PathBuf, HubError> {
    if Path::new(model).exists() {
        return Ok(model.into());
    }
    let name = Name::parse(model).ok_or_else(|| HubError::NoSuchPath(model.to_owned()))?;
    let cache = Cache::new(&settings.cache, &name);
    // The hub is not asked for anything newer: a node's weights must not change when it restarts.
    if let Some(path) = cache.known_complete(&name) {
        return Ok(path);
    }
    if settings.offline {
        return cache.seemingly_complete(&name).ok_or_else(|| HubError::Offline(model.to_owned()));
    }

    let client = Client::new(settings, &name);
    let listing = match client.listing() {
        Ok(listing) => listing,
        Err(error) => match cache.seemingly_complete(&name) {
            Some(path) => return Ok(path),
            None if matches!(error, HubError::Network { .. }) => {
                client.retrying(|_| client.listing())?
            }
            None => return Err(error),
        },
    };
    let choice = choose(&name, listing.files.iter().map(|file| file.path.as_str()))?;
    let mut files: Vec<_> =
        listing.files.iter().filter(|f| choice.files.contains(&f.path)).collect();
    // With the weights last, a snapshot that has them has all the rest too.
    files.sort_by_key(|file| file.size);
    for file in files {
        download::fetch(&client, &cache, &listing.commit, file, progress)?;
    }
    cache.record(&listing)?;
    Ok(choice.path_in(&cache.snapshot(&listing.commit)))
}
