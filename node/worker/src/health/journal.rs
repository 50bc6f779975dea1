//! What a node remembers of one model across restarts. It holds no token of any request.
//!
//! The file is a protocol buffer, so fields may be added but a tag never changes its meaning.

use std::io::ErrorKind;
use std::path::Path;

use lazaret_proto::{Incident, KernelRule, Pardon};
use prost::Message;
use tracing::warn;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Journal {
    /// The fleet's rules, as last heard.
    #[prost(message, repeated, tag = "1")]
    pub rules: Vec<KernelRule>,
    #[prost(uint64, tag = "2")]
    pub generation: u64,
    #[prost(message, repeated, tag = "3")]
    pub blames: Vec<Blame>,
    /// Oldest first. Only the last can be open.
    #[prost(message, repeated, tag = "4")]
    pub incidents: Vec<Incident>,
    #[prost(message, repeated, tag = "5")]
    pub baselines: Vec<Baseline>,
    /// Why the node is out, if it is.
    #[prost(string, optional, tag = "6")]
    pub out: Option<String>,
    /// Faults since it was last healthy. Each doubles the back-off and the probation.
    #[prost(uint32, tag = "7")]
    pub strikes: u32,
    /// When it last had a fault that it could not explain.
    #[prost(uint64, optional, tag = "8")]
    pub unexplained_unix_millis: Option<u64>,
    /// The kernels that the open incident's safe plan does without.
    #[prost(string, repeated, tag = "9")]
    pub suspects: Vec<String>,
    /// Whether the latest incident was under a drill.
    #[prost(bool, tag = "10")]
    pub drill: bool,
    /// The fleet's, as last heard. The blames stay, since a rollout that fails takes these back.
    #[prost(message, repeated, tag = "11")]
    pub pardons: Vec<Pardon>,
}

/// A kernel that this node has turned off.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Blame {
    #[prost(string, tag = "1")]
    pub kernel: String,
    #[prost(string, tag = "2")]
    pub incident: String,
    /// Shown by an experiment, and not just a suspect.
    #[prost(bool, tag = "3")]
    pub proven: bool,
    #[prost(bool, tag = "4")]
    pub drill: bool,
}

/// What the canaries answer under one plan.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Baseline {
    #[prost(string, tag = "1")]
    pub plan_hash: String,
    /// Which canaries: another context may hold more of them.
    #[prost(fixed64, tag = "2")]
    pub canaries: u64,
    #[prost(fixed64, tag = "3")]
    pub digest: u64,
    /// A second run has agreed. Until then, either of two runs may be the wrong one.
    #[prost(bool, tag = "4")]
    pub confirmed: bool,
    /// From the CPU reference, once it has been found within tolerance.
    #[prost(double, optional, tag = "5")]
    pub divergence: Option<f64>,
}

impl Journal {
    /// A damaged file is set aside, so that the node still starts.
    pub fn read(path: &Path) -> Self {
        let decode = |bytes: Vec<u8>| Self::decode(&*bytes).map_err(std::io::Error::other);
        std::fs::read(path).and_then(decode).unwrap_or_else(|error| {
            if error.kind() != ErrorKind::NotFound {
                warn!("cannot read {}: {error}: starting with no remedies", path.display());
                let _ = std::fs::rename(path, path.with_added_extension("damaged"));
            }
            Self::default()
        })
    }
}
