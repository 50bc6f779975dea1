//! What each path needs of a caller. A path that is not named here needs an admin key.

use super::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// Probes carry no key, and learn only whether the server works.
    Probe,
    /// The status page's own files, which hold no data. It is they that ask for the key.
    PageFile,
    /// The nodes' gRPC, which goes by certificates. No key counts there.
    Fleet,
    Key(Role),
}

impl Need {
    /// It reads the path as the router does: undecoded, and with its case.
    pub fn of(path: &str) -> Self {
        match path {
            "/health" | "/ready" => Self::Probe,
            "/" => Self::PageFile,
            "/metrics" => Self::Key(Role::Metrics),
            "/tokenize" | "/detokenize" | "/openapi.json" => Self::Key(Role::Client),
            _ if path.starts_with("/v1/") => Self::Key(Role::Client),
            _ if path.starts_with("/page/") => Self::PageFile,
            _ if path.starts_with("/lazaret.v1.") => Self::Fleet,
            _ => Self::Key(Role::Admin),
        }
    }
}
