//! Fetches one file into the cache, going on from whatever an earlier attempt left.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::cache::{Cache, has_size};
use crate::client::{Client, RemoteFile};
use crate::{HubError, Progress};

const BUFFER: usize = 1 << 18;

pub(crate) fn fetch(
    client: &Client,
    cache: &Cache,
    commit: &str,
    file: &RemoteFile,
    progress: &mut dyn Progress,
) -> Result<(), HubError> {
    if cache.has(commit, file) {
        return Ok(());
    }
    let _lock = cache.lock(file)?;
    if cache.has(commit, file) {
        return Ok(());
    }
    let blob = cache.blob(file);
    if !has_size(&blob, file.size) {
        let path = blob.with_extension("incomplete");
        let mut partial = Partial::open(&path, file).map_err(HubError::writing(&path))?;
        let url = client.file_url(commit, &file.path);
        // A server that ignores ranges starts again each time, which is not getting anywhere.
        let mut furthest = partial.length;
        client.retrying(|advanced| {
            let result = partial.fetch_rest(client, &url, progress);
            *advanced = partial.length > furthest;
            furthest = furthest.max(partial.length);
            result
        })?;
        progress.finish();
        partial.move_to(&blob)?;
    }
    cache.link(commit, file)
}

/// The start of a file, and the checksum of it so far.
struct Partial<'a> {
    remote: &'a RemoteFile,
    path: &'a Path,
    file: File,
    length: u64,
    checksum: Context,
}

impl<'a> Partial<'a> {
    fn open(path: &'a Path, remote: &'a RemoteFile) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        let mut partial = Self { remote, path, file, length: 0, checksum: empty_checksum(remote) };
        let mut buffer = vec![0; BUFFER];
        while let read @ 1.. = partial.file.read(&mut buffer)? {
            partial.count(&buffer[..read]);
        }
        if partial.length > remote.size {
            partial.clear()?;
        }
        Ok(partial)
    }

    fn count(&mut self, bytes: &[u8]) {
        self.checksum.update(bytes);
        self.length += bytes.len() as u64;
    }

    fn clear(&mut self) -> io::Result<()> {
        (self.length, self.checksum) = (0, empty_checksum(self.remote));
        self.file.set_len(0)
    }

    fn fetch_rest(
        &mut self,
        client: &Client,
        url: &str,
        progress: &mut dyn Progress,
    ) -> Result<(), HubError> {
        let size = self.remote.size;
        if self.length == size {
            return Ok(());
        }
        let response = client.get(url, self.length, None)?;
        if response.status() != 206 {
            self.clear().map_err(HubError::writing(self.path))?;
        }
        progress.start(&self.remote.path, self.length, size);
        let failed = |reason| HubError::Network { url: url.to_owned(), reason };
        let mut body = response.into_body().into_reader().take(size - self.length);
        let mut buffer = vec![0; BUFFER];
        while let read @ 1.. = body.read(&mut buffer).map_err(|error| failed(error.to_string()))? {
            self.file.write_all(&buffer[..read]).map_err(HubError::writing(self.path))?;
            self.count(&buffer[..read]);
            progress.advance(read as u64);
        }
        match self.length {
            length if length < size => Err(failed(format!("it ended at byte {length} of {size}"))),
            _ => Ok(()),
        }
    }

    fn move_to(self, blob: &Path) -> Result<(), HubError> {
        if !is_as_listed(self.remote, self.checksum) {
            fs::remove_file(self.path).map_err(HubError::writing(self.path))?;
            return Err(HubError::Damaged(self.remote.path.clone()));
        }
        let moved = self.file.sync_all().and_then(|()| fs::rename(self.path, blob));
        moved.map_err(HubError::writing(blob))
    }
}

pub(crate) fn matches_checksum(file: &RemoteFile, bytes: &[u8]) -> bool {
    let mut checksum = empty_checksum(file);
    checksum.update(bytes);
    is_as_listed(file, checksum)
}

fn is_as_listed(file: &RemoteFile, checksum: Context) -> bool {
    let digest = checksum.finish();
    let found: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    found.eq_ignore_ascii_case(file.checksum())
}

fn empty_checksum(file: &RemoteFile) -> Context {
    if file.is_large() {
        return Context::new(&SHA256);
    }
    let mut git = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    git.update(format!("blob {}\0", file.size).as_bytes());
    git
}
