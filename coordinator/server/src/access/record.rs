//! A key as the store has it: a name, a role, terms and a digest.

use std::fmt;
use std::str::FromStr;

use lazaret_fleet::Quota;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::secret::Digest;

pub(super) const KEYS: &str = "keys/";

const MOST_MODELS: usize = 256;
const LONGEST_MODEL: usize = 512;

/// It holds nothing that needs escaping in a URL, a log or a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct KeyName(String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Client,
    Metrics,
    Admin,
}

/// What a key may do on the clients' routes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// Models and aliases. `None` allows them all.
    pub models: Option<Vec<String>>,
    #[serde(flatten)]
    pub quota: Quota,
    /// Whether its requests may be run again to compare their bits.
    pub audits: bool,
}

/// It is never deleted: a server that has had a key stays closed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct KeyRecord {
    pub role: Role,
    pub terms: Terms,
    pub digest: Digest,
    pub created_unix_seconds: u64,
    pub revoked_unix_seconds: Option<u64>,
}

impl Default for Terms {
    fn default() -> Self {
        Self { models: None, quota: Quota::default(), audits: true }
    }
}

impl Terms {
    /// With some fields replaced. One that is misspelt is refused, or a limit would silently be none.
    pub(super) fn with(&self, changes: &Map<String, Value>) -> Result<Self, String> {
        let mut terms = self.clone();
        for (field, value) in changes {
            let mut fields = json!(terms);
            *fields.get_mut(field).ok_or_else(|| format!("a key has no setting {field:?}"))? =
                value.clone();
            terms = serde_json::from_value(fields).map_err(|why| format!("{field}: {why}"))?;
        }
        let models = terms.models.as_deref().unwrap_or_default();
        let is_name = |name: &String| (1..=LONGEST_MODEL).contains(&name.len());
        if models.len() > MOST_MODELS || !models.iter().all(is_name) {
            return Err(format!(
                "models: give up to {MOST_MODELS} names, each of 1 to {LONGEST_MODEL} bytes"
            ));
        }
        Ok(terms)
    }
}

impl KeyName {
    pub(super) fn in_store(&self) -> String {
        format!("{KEYS}{self}")
    }
}

impl FromStr for KeyName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
        let begins_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
        (begins_well && name.len() <= 64 && name.bytes().all(allowed))
            .then(|| Self(name.into()))
            .ok_or("a stored key's name is a letter or digit, then up to 63 of those and \"-_.@\"")
    }
}

impl TryFrom<String> for KeyName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

impl fmt::Display for KeyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Metrics => "metrics",
            Self::Admin => "admin",
        }
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let roles = [Self::Client, Self::Metrics, Self::Admin];
        roles.into_iter().find(|role| role.name() == text).ok_or("write client, metrics or admin")
    }
}
