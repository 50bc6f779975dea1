//! Opening a model, in either format.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use lazaret_graph::Graph;
use serde::{Deserialize, Serialize};

use crate::architectures::Architecture;
use crate::config::Config;
use crate::error::require;
use crate::mapped::Mapped;
use crate::outline::Reading;
use crate::weights::Weights;
use crate::{Card, ModelError, Problem, RopeOverride, decoder, folder, gguf, hash};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadOptions {
    pub rope_scaling: Option<RopeOverride>,
}

#[derive(Clone)]
pub struct Model {
    pub graph: Arc<Graph>,
    pub card: Card,
    /// The files that the graph came from.
    pub(crate) files: Vec<Mapped>,
}

impl Model {
    /// Opens a `.gguf` file (any one shard, if it has several) or a folder of safetensors. The
    /// weights are mapped, not read.
    pub fn open(path: &Path, options: &LoadOptions) -> Result<Self, ModelError> {
        let open = if path.is_dir() { folder::open } else { gguf::open };
        open(path, options, Reading::Whole)
    }

    /// Names the weights, their settings and the card, wherever the files lie and whatever they
    /// are called. The first call for a file reads all of it.
    pub fn content_hash(&self) -> [u8; 32] {
        hash::of_model(&self.files, &self.card)
    }
}

impl LoadOptions {
    pub(crate) fn graph(
        &self,
        architecture: &Architecture,
        mut config: Config,
        weights: &mut dyn Weights,
    ) -> Result<Arc<Graph>, Problem> {
        if let Some(wanted) = self.rope_scaling {
            require!(
                !config.rope.is_fixed(),
                "it was trained with Llama 3's RoPE scaling, which {wanted} cannot replace"
            );
            config.context = config.rope.replace_scaling(wanted, config.context);
        }
        let graph = decoder::build(architecture, &config, weights)?;
        if graph.trained_context < config.context {
            let context = graph.trained_context;
            tracing::info!("the context is {context} tokens, the model's sliding window");
        }
        Ok(Arc::new(graph))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("card", &self.card).finish_non_exhaustive()
    }
}
