//! Which bytes a model is, and how much memory it takes.

use std::fmt;
use std::iter::Sum;

use serde::{Deserialize, Serialize};

/// A cache is made of whole pages.
const PAGE_TOKENS: u64 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bytes(pub u64);

/// A hash of a model's files, which is known before they are downloaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FilesId(pub String);

/// A node's description of a model, which is kept to be handed to other nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files {
    pub id: FilesId,
    pub parts: Vec<File>,
    pub is_folder: bool,
    /// An absolute path or a hub name.
    pub source: String,
    pub hub: Option<HubPlace>,
    pub footprint: Footprint,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub name: String,
    pub bytes: Bytes,
    pub sha256: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HubPlace {
    pub repo: String,
    pub commit: String,
    pub folder: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    pub weights: Bytes,
    pub cpu_scratch: Bytes,
    pub gpu_scratch: Bytes,
    pub kv_per_token: Bytes,
    pub trained_context: u32,
}

/// The memory that one replica takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub weights: Bytes,
    pub scratch: Bytes,
    pub kv: Bytes,
    pub kv_tokens: u64,
}

impl Files {
    pub fn bytes(&self) -> Bytes {
        self.parts.iter().map(|file| file.bytes).sum()
    }
}

impl Footprint {
    pub fn need(&self, is_gpu: bool, kv_tokens: u64) -> Need {
        let cached = kv_tokens.div_ceil(PAGE_TOKENS).saturating_mul(PAGE_TOKENS);
        Need {
            weights: self.weights,
            scratch: if is_gpu { self.gpu_scratch } else { self.cpu_scratch },
            kv: Bytes(self.kv_per_token.0.saturating_mul(cached)),
            kv_tokens,
        }
    }
}

impl Need {
    pub fn total(&self) -> Bytes {
        [self.weights, self.scratch, self.kv].into_iter().sum()
    }
}

impl Bytes {
    /// What is left after `other`, which may be nothing.
    pub fn less(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// The terms come from nodes and from models' headers, so they may be anything.
impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        Self(terms.fold(0, |sum, term| sum.saturating_add(term.0)))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
        match units.into_iter().find(|(size, _)| self.0 as f64 >= *size) {
            Some((size, unit)) => write!(f, "{:.1} {unit}", self.0 as f64 / size),
            None => write!(f, "{} B", self.0),
        }
    }
}

/// Short, as people compare them.
impl fmt::Display for FilesId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.12}", self.0)
    }
}
