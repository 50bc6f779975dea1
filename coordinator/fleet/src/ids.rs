//! Names and hashes that must not be mixed up.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// It holds nothing that needs escaping in a header, a URL, a log or a terminal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct NodeName(Arc<str>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a node's name is 1 to 128 letters, digits and any of \"-_.:\"")]
pub struct NameError;

/// One run of a node's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance(pub u64);

/// One stay of a node in the fleet. News that comes by an earlier link is out of date.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub node: NodeName,
    pub(crate) serial: u64,
}

/// Names a model's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContentHash(pub Arc<str>);

/// Replicas with the same one give the same bits.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlanHash(pub Arc<str>);

/// An engine, a kind of device and a driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceClass(pub String);

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for NodeName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
        let is_valid = (1..=128).contains(&name.len()) && name.bytes().all(allowed);
        is_valid.then(|| Self(name.into())).ok_or(NameError)
    }
}

impl TryFrom<String> for NodeName {
    type Error = NameError;

    fn try_from(name: String) -> Result<Self, NameError> {
        name.parse()
    }
}

impl From<NodeName> for String {
    fn from(name: NodeName) -> Self {
        name.as_str().into()
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
