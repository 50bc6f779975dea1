//! The layer that finds a request's key, and holds its role against the path's need.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, HeaderName};
use axum::middleware::Next;
use axum::response::Response;
use lazaret_api::{ApiError, ErrorKind};

use super::keyring::{Key, Keyring};
use super::need::Need;
use super::refuse::refuse;
use super::{Access, Caller, Role};

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

pub(super) async fn demand_key(
    State(access): State<Arc<Access>>,
    mut request: Request,
    next: Next,
) -> Response {
    let keyring = access.keyring();
    let key = match Need::of(request.uri().path()) {
        Need::Fleet => return next.run(request).await,
        // An open server ignores keys, since SDKs must be given one and send it.
        Need::Key(role) if keyring.is_closed() => match find(&keyring, request.headers(), role) {
            Ok(key) => Some(key),
            Err(error) => return refuse(request, error).await,
        },
        _ => None,
    };
    // What is not there cannot be logged.
    for name in [AUTHORIZATION, API_KEY] {
        request.headers_mut().remove(name);
    }
    request.extensions_mut().insert(Caller(key));
    next.run(request).await
}

/// Anthropic's SDK may send both headers, one of them from a variable meant for another server.
fn find(keyring: &Keyring, headers: &HeaderMap, needed: Role) -> Result<Arc<Key>, ApiError> {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, key) = value.as_bytes().split_at_checked("Bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then_some(key.trim_ascii())
    });
    let presented = [bearer, headers.get(API_KEY).map(|value| value.as_bytes())];
    let Some(key) = presented.into_iter().flatten().find_map(|text| keyring.find(text)) else {
        let message = match presented {
            [None, None] => {
                "This server needs a key: send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'."
            }
            _ => "The key is not one of this server's, or it has been revoked.",
        };
        return Err(ApiError::new(ErrorKind::Unauthenticated, message));
    };
    if key.role == needed || key.role == Role::Admin {
        return Ok(key);
    }
    let (name, role, needed) = (&key.name, key.role.name(), needed.name());
    let hint = if key.role == Role::Client { " The clients' API is under /v1." } else { "" };
    let message = format!("The key {name} has the role {role}, and this needs {needed}.{hint}");
    Err(ApiError::new(ErrorKind::Forbidden, message))
}
