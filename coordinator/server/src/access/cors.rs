//! The layer that lets the pages of chosen origins use the clients' routes, and no others.

use std::str::FromStr;
use std::time::Duration;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method};
use tower_http::cors::{AllowHeaders, AllowOrigin, Any, CorsLayer};

use super::Role;
use super::need::Need;

const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(600);

/// As a browser writes it, or `*`.
#[derive(Clone, Debug)]
pub struct Origin(String);

pub(super) fn layer(origins: &[Origin]) -> CorsLayer {
    let origins = origins.to_vec();
    let judge = move |origin: &HeaderValue, request: &Parts| {
        origin.to_str().is_ok_and(|origin| invites(&origins, origin, Need::of(request.uri.path())))
    };
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(judge))
        .allow_methods([Method::GET, Method::POST])
        // A wildcard would not cover Authorization, and each SDK has headers of its own.
        .allow_headers(AllowHeaders::mirror_request())
        .allow_private_network(true)
        .expose_headers(Any)
        .max_age(PREFLIGHT_LIFETIME)
}

pub(super) fn invites(origins: &[Origin], origin: &str, need: Need) -> bool {
    matches!(need, Need::Key(Role::Client) | Need::Probe)
        && origins.iter().any(|Origin(it)| it == "*" || it.eq_ignore_ascii_case(origin))
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let problem = "write SCHEME://HOST or SCHEME://HOST:PORT, with no path, or * for all";
        if text == "*" {
            return Ok(Self(text.into()));
        }
        let text = text.trim_end_matches('/').to_ascii_lowercase();
        let (scheme, host) = text.split_once("://").ok_or(problem)?;
        if scheme.is_empty() || host.contains(['*', '@']) || host.parse::<Authority>().is_err() {
            return Err(problem);
        }
        let usual_port = if scheme == "https" { ":443" } else { ":80" };
        Ok(Self(text.strip_suffix(usual_port).unwrap_or(&text).into()))
    }
}
