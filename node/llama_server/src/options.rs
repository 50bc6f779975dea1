//! What the operator asks of the lane.

use std::path::PathBuf;

use lazaret_backend::{BackendKind, KvRequest};
use lazaret_model::RopeOverride;
use serde::{Deserialize, Serialize};

use crate::{DECODE_SPLIT, Dispatch};

/// The name that `--engine`, a node's status and a fleet's rules know this engine by.
pub const ENGINE: &str = "llama-server";

/// Set, it lets HRX run its kernels on weights that llama.cpp has placed on the CPU.
pub const CLAIM_HOST_BUFFERS: &str = "GGML_HRX_CLAIM_HOST_BUFTS";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub program: PathBuf,
    pub device: Place,
    pub prefill_device: Option<Place>,
    /// As llama-server's `-ngl` takes it. By default, every layer.
    pub gpu_layers: Option<String>,
    pub parallel: Option<usize>,
    pub threads: Option<usize>,
    pub kv: KvRequest,
    pub rope_scaling: Option<RopeOverride>,
    pub dispatch: Dispatch,
    /// Whether the server inherits [`CLAIM_HOST_BUFFERS`].
    pub claims_host_buffers: bool,
    /// The CPU's simplest arithmetic, to measure a model's noise by.
    pub plain: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// The first GPU that the build lists, or else the CPU.
    Auto,
    Cpu,
    /// In llama.cpp's spelling, such as `HRX0`.
    Gpu(String),
}

impl Place {
    pub fn is_hrx(&self) -> bool {
        matches!(self, Self::Gpu(name) if name.starts_with("HRX"))
    }

    /// As `--device` names it.
    pub fn id(&self) -> String {
        let name = match self {
            Self::Auto => return "auto".into(),
            Self::Cpu => return "cpu".into(),
            Self::Gpu(name) => name,
        };
        let numbered = |kind: &str| Some(format!("{kind}:{}", name.strip_prefix(kind)?));
        let own = numbered("HRX").or_else(|| numbered("Vulkan"));
        own.map_or(name.clone(), |id| id.to_lowercase())
    }
}

impl Options {
    /// Flags reach only a server that decodes on HRX, and whose variable the user has not set.
    pub fn backend(&self) -> BackendKind {
        match self.device.is_hrx() && self.dispatch.pinned.is_none() {
            true => BackendKind::Hrx,
            false => BackendKind::LlamaServer,
        }
    }

    /// The same program with no GPU, as the judge of one that has a GPU.
    pub fn as_reference(&self, kv: KvRequest, threads: Option<usize>, plain: bool) -> Self {
        let mut dispatch = self.dispatch.clone();
        if self.device.is_hrx() {
            dispatch.pinned.get_or_insert(DECODE_SPLIT.into());
        }
        Self {
            device: Place::Cpu,
            prefill_device: None,
            parallel: Some(1),
            claims_host_buffers: false,
            dispatch,
            kv,
            threads,
            plain,
            ..self.clone()
        }
    }
}
