//! The environment variables of the hub's own client, with the same meanings.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

/// It has no `Debug`, so that the token stays out of logs.
#[derive(Clone)]
pub struct Settings {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    /// How long the hub may stay silent.
    pub timeout: Duration,
    /// The wait before the first retry. Each later one is twice as long.
    pub retry_pause: Duration,
}

impl Settings {
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let text = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let user = || text("HOME").map(PathBuf::from).or_else(env::home_dir).unwrap_or_default();
        let path = |name: &str| {
            text(name).map(|path| match path.strip_prefix("~/") {
                Some(rest) => user().join(rest),
                None => PathBuf::from(path),
            })
        };
        let home = path("HF_HOME").unwrap_or_else(|| {
            path("XDG_CACHE_HOME").unwrap_or_else(|| user().join(".cache")).join("huggingface")
        });
        let saved_token =
            || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        let token = text("HF_TOKEN").or_else(saved_token).map(|token| token.trim().to_owned());
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        let endpoint = text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
        Self {
            endpoint: endpoint.trim().trim_end_matches('/').to_owned(),
            cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            token: token.filter(|token| !token.is_empty()),
            offline: text("HF_HUB_OFFLINE").is_some_and(is_true),
            timeout: Duration::from_secs(seconds.unwrap_or(30).clamp(1, 86_400)),
            retry_pause: Duration::from_secs(1),
        }
    }
}
