//! The three requests that are made of the hub: a commit, its files, and one file's bytes.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::{HubError, Name, Settings};

/// A page lists up to a thousand files.
const MOST_PAGES: usize = 100;
const MOST_REDIRECTS: usize = 10;
const RETRIES: u32 = 4;

pub(crate) struct Client<'a> {
    agent: Agent,
    settings: &'a Settings,
    repo: &'a str,
}

/// Its commit, paths and checksums are safe to use as paths within the cache.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    pub commit: String,
    pub files: Vec<RemoteFile>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RemoteFile {
    #[serde(rename = "type")]
    kind: String,
    pub path: String,
    #[serde(default)]
    pub size: u64,
    /// Git's SHA-1.
    oid: String,
    lfs: Option<LargeFile>,
}

#[derive(Serialize, Deserialize)]
struct LargeFile {
    /// The SHA-256 of the contents.
    oid: String,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

impl RemoteFile {
    pub fn checksum(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |large| &large.oid)
    }

    pub fn is_large(&self) -> bool {
        self.lfs.is_some()
    }
}

pub(crate) fn is_checksum(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings, name: &'a Name) -> Self {
        // The system's certificates, so that a company's proxy or mirror is trusted.
        let system = rustls_native_certs::load_native_certs().certs;
        let roots: Vec<_> =
            system.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
        #[expect(deprecated, reason = "the provider with post-quantum keys is far slower to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::Specific(Arc::new(roots)))
            .unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("lazaret/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(settings.timeout))
            .timeout_connect(Some(settings.timeout))
            .timeout_per_read(Some(settings.timeout));
        Self { agent: config.build().into(), settings, repo: &name.repo }
    }

    pub fn listing(&self) -> Result<Listing, HubError> {
        let (Revision { sha }, _) = self.json(&format!("{}/revision/main", self.api()))?;
        match self.listing_of(sha) {
            // A mirror may name the hub's newest commit while it still holds an older one.
            Err(HubError::NotFound(_)) => self.listing_of(self.served_commit()?),
            listing => listing,
        }
    }

    fn api(&self) -> String {
        format!("{}/api/models/{}", self.settings.endpoint, self.repo)
    }

    fn odd(&self, reason: String) -> HubError {
        HubError::BadAnswer { url: self.api(), reason }
    }

    /// The commit that comes with a small file of the main branch. A large one comes from elsewhere.
    fn served_commit(&self) -> Result<String, HubError> {
        let unknown = || self.odd("it does not hold the commit that it names".to_owned());
        let files = self.files("main")?;
        let small = files.iter().find(|file| !file.is_large()).ok_or_else(unknown)?;
        let response = self.get(&self.file_url("main", &small.path), 0, None)?;
        let commit = response.headers().get("x-repo-commit").and_then(|it| it.to_str().ok());
        commit.map(str::to_owned).ok_or_else(unknown)
    }

    fn listing_of(&self, commit: String) -> Result<Listing, HubError> {
        if !is_checksum(&commit) {
            return Err(self.odd(format!("{commit:?} is no commit")));
        }
        Ok(Listing { files: self.files(&commit)?, commit })
    }

    fn files(&self, revision: &str) -> Result<Vec<RemoteFile>, HubError> {
        let (mut files, mut query) = (Vec::new(), "recursive=true".to_owned());
        for _ in 0..MOST_PAGES {
            let (page, next): (Vec<RemoteFile>, _) =
                self.json(&format!("{}/tree/{revision}?{query}", self.api()))?;
            for file in page.into_iter().filter(|file| file.kind == "file") {
                // The hub masks the checksums of a gated model that the user may not read.
                if file.checksum().starts_with('*') {
                    return Err(HubError::Denied(self.repo.to_owned()));
                }
                if !is_checksum(file.checksum()) || !stays_inside(&file.path) {
                    let listed = format!("it lists {:?} as {:?}", file.path, file.checksum());
                    return Err(self.odd(listed));
                }
                files.push(file);
            }
            let Some(next) = next else { return Ok(files) };
            query = next;
        }
        Err(self.odd("its list of files does not end".to_owned()))
    }

    pub fn file_url(&self, revision: &str, path: &str) -> String {
        let escaped = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let path: String = path.bytes().map(escaped).collect();
        format!("{}/{}/resolve/{revision}/{path}", self.settings.endpoint, self.repo)
    }

    /// With no `last` byte, all the rest.
    pub fn get(&self, url: &str, from: u64, last: Option<u64>) -> Result<Response<Body>, HubError> {
        let failed = |reason| HubError::Network { url: url.to_owned(), reason };
        let odd = |reason| HubError::BadAnswer { url: url.to_owned(), reason };
        let response = self.follow(url, from, last).map_err(|error| match error {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                odd("the address or the token cannot be sent".to_owned())
            }
            _ => failed(error.to_string()),
        })?;
        match response.status().as_u16() {
            200 | 206 => Ok(response),
            401 | 403 => Err(HubError::Denied(self.repo.to_owned())),
            404 => Err(HubError::NotFound(self.repo.to_owned())),
            408 | 429 | 500.. => Err(failed(format!("status {}", response.status()))),
            _ => Err(odd(format!("status {}", response.status()))),
        }
    }

    /// Large files are redirected to other servers, which must not see the token. ureq's own rule
    /// would pass it to another port of the same host.
    fn follow(
        &self,
        url: &str,
        from: u64,
        last: Option<u64>,
    ) -> Result<Response<Body>, ureq::Error> {
        let (hub, mut url) = (origin(url), url.to_owned());
        for _ in 0..MOST_REDIRECTS {
            let mut request = self.agent.get(&url);
            if let Some(token) = self.settings.token.as_ref().filter(|_| origin(&url) == hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if from > 0 || last.is_some() {
                let last = last.map(|last| last.to_string()).unwrap_or_default();
                request = request.header("range", format!("bytes={from}-{last}"));
            }
            let response = request.call()?;
            let location = response.headers().get("location").and_then(|to| to.to_str().ok());
            url = match location.filter(|_| response.status().is_redirection()) {
                Some(path) if path.starts_with('/') => origin(&url).unwrap_or_default() + path,
                Some(other) => other.to_owned(),
                None => return Ok(response),
            };
        }
        Err(ureq::Error::TooManyRedirects)
    }

    /// Tries again after a network failure. An attempt that got somewhere says so, and is free.
    pub fn retrying<T>(
        &self,
        mut attempt: impl FnMut(&mut bool) -> Result<T, HubError>,
    ) -> Result<T, HubError> {
        let mut failures = 0;
        loop {
            let mut advanced = false;
            match attempt(&mut advanced) {
                Err(HubError::Network { url, reason }) if advanced || failures < RETRIES => {
                    failures = if advanced { 0 } else { failures + 1 };
                    tracing::warn!("cannot fetch {url}: {reason}; trying again");
                    std::thread::sleep(self.settings.retry_pause * (1 << failures) / 2);
                }
                result => return result,
            }
        }
    }

    /// The answer, and the query of the next page. Only the query is taken, because a mirror passes
    /// on links that name the hub's own host.
    fn json<T: DeserializeOwned>(&self, url: &str) -> Result<(T, Option<String>), HubError> {
        let mut response = self.get(url, 0, None)?;
        let links = response.headers().get("link").and_then(|links| links.to_str().ok());
        let next =
            links.and_then(|links| links.split(',').find(|link| link.contains("rel=\"next\"")));
        let query =
            next.and_then(|link| Some(link.split_once('?')?.1.split_once('>')?.0.to_owned()));
        let body = response.body_mut().read_to_vec();
        let body =
            body.map_err(|e| HubError::Network { url: url.to_owned(), reason: e.to_string() })?;
        let odd = |error: serde_json::Error| HubError::BadAnswer {
            url: url.to_owned(),
            reason: error.to_string(),
        };
        Ok((serde_json::from_slice(&body).map_err(odd)?, query))
    }
}

fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

/// Whether a path that came from outside can be joined to a folder's.
pub fn stays_inside(path: &str) -> bool {
    let is_name = |part: &str| !matches!(part, "" | "." | "..");
    path.split('/').all(is_name) && !path.contains(|c: char| c.is_control() || c == '\\')
}
