//! A model on the hub, for a caller that keeps the files itself: the cache is not touched.

use std::io::Read;

use crate::client::{Client, RemoteFile, is_checksum, stays_inside};
use crate::download::matches_checksum;
use crate::{HubError, Name, Settings, choose};

/// The largest tokenizers are about 35 MB.
const MOST_READ_WHOLE: u64 = 256 << 20;

/// A repository at one commit.
pub struct Repository<'a> {
    settings: &'a Settings,
    name: Name,
    commit: String,
}

/// The files that make one model.
pub struct Listed {
    pub files: Vec<ListedFile>,
    pub is_folder: bool,
}

pub struct ListedFile(RemoteFile);

impl ListedFile {
    pub fn path(&self) -> &str {
        &self.0.path
    }

    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// The hub knows it only for large files.
    pub fn sha256(&self) -> Option<String> {
        self.0.is_large().then(|| self.0.checksum().to_lowercase())
    }
}

impl<'a> Repository<'a> {
    /// Finds `owner/repo[:QUANT]` on the main branch.
    pub fn list(settings: &'a Settings, model: &str) -> Result<(Self, Listed), HubError> {
        let name = Name::parse(model).ok_or_else(|| HubError::NoSuchPath(model.to_owned()))?;
        if settings.offline {
            return Err(HubError::Offline(model.to_owned()));
        }
        let listing = Client::new(settings, &name).listing()?;
        let choice = choose(&name, listing.files.iter().map(|file| file.path.as_str()))?;
        let chosen = listing.files.into_iter().filter(|file| choice.files.contains(&file.path));
        let listed =
            Listed { files: chosen.map(ListedFile).collect(), is_folder: choice.is_folder };
        Ok((Self { settings, name, commit: listing.commit }, listed))
    }

    /// One that was listed before.
    pub fn at(settings: &'a Settings, repo: &str, commit: &str) -> Result<Self, HubError> {
        let name = Name::parse(repo).filter(|_| is_checksum(commit));
        let name = name.ok_or_else(|| HubError::NoSuchPath(format!("{repo}@{commit}")))?;
        match settings.offline {
            true => Err(HubError::Offline(repo.to_owned())),
            false => Ok(Self { settings, name, commit: commit.to_owned() }),
        }
    }

    pub fn repo(&self) -> &str {
        &self.name.repo
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }

    /// A file from byte `from` on, and the byte that it really begins at: a server may ignore ranges.
    pub fn open(&self, path: &str, from: u64) -> Result<(impl Read + use<>, u64), HubError> {
        if !stays_inside(path) {
            return Err(HubError::NoSuchPath(path.to_owned()));
        }
        let client = Client::new(self.settings, &self.name);
        let response = client.get(&client.file_url(&self.commit, path), from, None)?;
        let begins = if response.status() == 206 { from } else { 0 };
        Ok((response.into_body().into_reader(), begins))
    }

    /// Ever more of a file, until `is_enough` or its end.
    pub fn read_start(
        &self,
        file: &ListedFile,
        is_enough: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<u8>, HubError> {
        let (client, mut start) = (Client::new(self.settings, &self.name), Vec::new());
        while !is_enough(&start) && (start.len() as u64) < file.size() {
            let length = (start.len() as u64 * 4).max(64 << 10).min(file.size());
            self.extend(&client, file, &mut start, length)?;
        }
        Ok(start)
    }

    /// All of a small file, checked against the hub's checksum.
    pub fn read(&self, file: &ListedFile) -> Result<Vec<u8>, HubError> {
        let mut bytes = Vec::new();
        if file.size() > 0 {
            self.extend(&Client::new(self.settings, &self.name), file, &mut bytes, file.size())?;
        }
        match matches_checksum(&file.0, &bytes) {
            true => Ok(bytes),
            false => Err(HubError::Damaged(file.path().to_owned())),
        }
    }

    fn extend(
        &self,
        client: &Client,
        file: &ListedFile,
        bytes: &mut Vec<u8>,
        length: u64,
    ) -> Result<(), HubError> {
        let url = client.file_url(&self.commit, file.path());
        if length > MOST_READ_WHOLE {
            let reason = "no model has so large a header or tokenizer".to_owned();
            return Err(HubError::BadAnswer { url, reason });
        }
        let response = client.get(&url, bytes.len() as u64, Some(length - 1))?;
        if response.status() != 206 {
            bytes.clear();
        }
        let mut body = response.into_body().into_reader().take(length - bytes.len() as u64);
        let reason = match body.read_to_end(bytes) {
            Ok(_) if bytes.len() as u64 == length => return Ok(()),
            Ok(_) => format!("it ended at byte {} of {length}", bytes.len()),
            Err(error) => error.to_string(),
        };
        Err(HubError::Network { url, reason })
    }
}
