//! The layer that keeps other sites' pages from using a server that has no keys.
//!
//! Any page can make a browser post to loopback, and the browser then names the page in `Origin`.
//! A page can also point its own name at loopback (DNS rebinding), which makes it the same origin,
//! but then `Host` has that name. With keys neither matters: a page has none, and no cookie counts.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderName, Uri};
use axum::middleware::Next;
use axum::response::Response;
use lazaret_api::{ApiError, ErrorKind};

use super::need::Need;
use super::refuse::refuse;
use super::{Access, Origin, cors};
use crate::Config;

/// The schemes of editors, desktop programs and extensions, which the user chose to install. Any
/// other, such as `file` or `ipfs`, may be a stranger's page.
const INSTALLED: [&str; 7] = [
    "app",
    "tauri",
    "vscode-file",
    "vscode-webview",
    "chrome-extension",
    "moz-extension",
    "safari-web-extension",
];

/// With its port, if browsers reach it at an unusual one.
#[derive(Clone, Debug)]
pub struct HostName(Authority);

pub(super) struct Sites {
    /// Apart from addresses and `localhost`, which no name server can move.
    own_names: Vec<String>,
    /// A server that was opened to the network answers to any name, until it is given some.
    takes_any_name: bool,
    proxies: Vec<HostName>,
    origins: Vec<Origin>,
}

pub(super) async fn refuse_other_sites(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    let verdict = {
        let header = |name: HeaderName| {
            request.headers().get(name).map(|value| value.to_str().unwrap_or("null"))
        };
        let host = request.uri().authority().map(Authority::as_str).or(header(HOST));
        match Need::of(request.uri().path()) {
            Need::Key(_) | Need::PageFile if access.is_closed() => Ok(()),
            need => access.sites.judge(need, host, header(ORIGIN)),
        }
    };
    match verdict {
        Ok(()) => next.run(request).await,
        Err(why) => refuse(request, ApiError::new(ErrorKind::Forbidden, why)).await,
    }
}

impl Sites {
    pub fn new(config: &Config, address: SocketAddr) -> Self {
        let (proxies, origins) = (config.access.hosts.clone(), config.access.origins.clone());
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let urls = [Some(&config.listen), config.advertise.as_ref()].into_iter().flatten();
        let own_names = (urls.filter_map(|url| Some(url.parse::<Uri>().ok()?.host()?.to_owned())))
            .chain(proxies.iter().map(|proxy| proxy.0.host().to_owned()))
            .chain([machine])
            .collect();
        let takes_any_name = !address.ip().is_loopback() && proxies.is_empty();
        Self { own_names, takes_any_name, proxies, origins }
    }

    fn judge(
        &self,
        need: Need,
        host: Option<&str>,
        origin: Option<&str>,
    ) -> Result<(), &'static str> {
        match (need, origin) {
            (Need::Probe, _) | (Need::Fleet, None) => return Ok(()),
            (Need::Fleet, Some(_)) => return Err("A web page cannot act as a node."),
            _ => {}
        }
        if !host.is_none_or(|host| self.answers_to(host)) {
            return Err("This server has no keys, so it does not answer to the name in the Host \
                        header. Use its address, or start it with --allow-host NAME.");
        }
        let is_welcome = |it| self.is_own_page(it, host) || cors::invites(&self.origins, it, need);
        if !origin.is_none_or(is_welcome) {
            return Err("This server has no keys, so it does not answer pages of other origins. \
                        Start it with --allow-origin ORIGIN, or for its own page behind a proxy, \
                        with --allow-host NAME.");
        }
        Ok(())
    }

    fn answers_to(&self, host: &str) -> bool {
        let is_own = |host: Authority| {
            let name = host.host().trim_end_matches('.').to_ascii_lowercase();
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || name == "localhost"
                || name.ends_with(".localhost")
                || self.own_names.iter().any(|own| own.eq_ignore_ascii_case(&name))
        };
        self.takes_any_name || host.parse().is_ok_and(is_own)
    }

    fn is_own_page(&self, origin: &str, host: Option<&str>) -> bool {
        match origin.split_once("://") {
            Some(("http" | "https", site)) => (host.into_iter())
                .chain(self.proxies.iter().map(|proxy| proxy.0.as_str()))
                .any(|own| own.eq_ignore_ascii_case(site)),
            Some((scheme, _)) => INSTALLED.contains(&scheme),
            // `null`, which any page can have by way of a sandboxed frame.
            None => false,
        }
    }
}

impl FromStr for HostName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.parse().ok().filter(|_| !text.contains(['*', '@', ',']));
        name.map(Self).ok_or("write NAME or NAME:PORT, with no scheme or path")
    }
}
