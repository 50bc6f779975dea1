//! Keys, as the operator asks for them and is told of them.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use ureq::http::Method;

use super::incidents::time;
use super::table::{NOTHING, align};
use super::{Client, ClientError, printable};
use crate::access::{KeyName, KeyUsage, Role, Terms};

pub(crate) const KEYS_PATH: &str = "/admin/v1/keys";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewKey {
    pub name: KeyName,
    #[serde(default)]
    pub role: Role,
    /// The fields of [`Terms`] that are not to have their defaults.
    #[serde(flatten)]
    pub terms: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyReport {
    pub name: String,
    pub role: Role,
    #[serde(flatten)]
    pub terms: Terms,
    /// `None` for a key that was given at the start.
    pub created_unix_seconds: Option<u64>,
    pub revoked_unix_seconds: Option<u64>,
    /// On the coordinator that was asked.
    pub running: u32,
    pub usage: KeyUsage,
}

/// The only time that a key's secret is told.
#[derive(Serialize, Deserialize)]
pub struct IssuedKey {
    #[serde(flatten)]
    pub key: KeyReport,
    pub secret: String,
}

impl Client {
    pub fn keys(&self) -> Result<Vec<KeyReport>, ClientError> {
        self.call(Method::GET, KEYS_PATH, None)
    }

    pub fn create_key(&self, new: &NewKey) -> Result<IssuedKey, ClientError> {
        self.call(Method::POST, KEYS_PATH, Some(json!(new)))
    }

    pub fn set_key(
        &self,
        name: &KeyName,
        to: Map<String, Value>,
    ) -> Result<KeyReport, ClientError> {
        self.call(Method::PATCH, &format!("{KEYS_PATH}/{name}"), Some(to.into()))
    }

    pub fn rotate_key(&self, name: &KeyName) -> Result<IssuedKey, ClientError> {
        self.call(Method::POST, &format!("{KEYS_PATH}/{name}/rotate"), Some(json!({})))
    }

    pub fn revoke_key(&self, name: &KeyName) -> Result<KeyReport, ClientError> {
        self.call(Method::DELETE, &format!("{KEYS_PATH}/{name}"), None)
    }
}

pub fn keys_table(keys: &[KeyReport]) -> String {
    if keys.is_empty() {
        return "There are no keys, so no request needs one.\n".into();
    }
    let titles = ["KEY", "ROLE", "REQUESTS", "LIMITED", "PROMPT", "OUTPUT", "LAST USED", "TERMS"];
    let rows = [titles.map(String::from).to_vec()].into_iter().chain(keys.iter().map(row));
    align(&rows.collect::<Vec<_>>())
}

fn row(key: &KeyReport) -> Vec<String> {
    let usage = key.usage;
    let counts = [usage.requests, usage.limited, usage.prompt_tokens, usage.completion_tokens];
    let when = |seconds: u64| time(seconds.saturating_mul(1000));
    let last_used = usage.last_used_unix_seconds.map_or(NOTHING.into(), when);
    let terms = match key.revoked_unix_seconds {
        Some(seconds) => format!("revoked {}", when(seconds)),
        None => terms_text(&key.terms),
    };
    let start = [printable(&key.name), key.role.name().into()].into_iter();
    start.chain(counts.map(|it| it.to_string())).chain([last_used, printable(&terms)]).collect()
}

fn terms_text(Terms { models, quota, audits }: &Terms) -> String {
    let limit = |most: Option<NonZeroU32>, unit| most.map(|most| format!("{most} {unit}"));
    let models = models.as_deref().map(|names| match names {
        [] => "no model".into(),
        _ => format!("only {}", names.join(", ")),
    });
    let parts = [
        models,
        limit(quota.requests_per_minute, "requests/min"),
        limit(quota.tokens_per_minute, "tokens/min"),
        limit(quota.concurrency, "at once"),
        (!audits).then(|| "no audits".into()),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() { NOTHING.into() } else { parts.join("; ") }
}
