//! Whether a model fits on a device, and with how much cache.

use lazaret_graph::Graph;
use serde::{Deserialize, Serialize};

use crate::{LoadError, PAGE_TOKENS};

/// Below this, a context is too short to be worth starting with unasked.
const LEAST_CONTEXT: usize = 1024;

/// What the user asked of the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KvRequest {
    /// The longest sequence. By default the trained context, or as much of it as fits.
    pub context: Option<usize>,
    /// The tokens of all sequences together. By default the back end chooses.
    pub tokens: Option<usize>,
}

/// A back end's account of its memory, in bytes, before anything is loaded.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub free: u64,
    /// Weights and scratch.
    pub fixed: u64,
    /// How many tokens to cache if there is room, however short the context.
    pub preferred_tokens: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    /// The longest sequence. The pages hold at least one such.
    pub context: usize,
    pub pages: usize,
}

impl Capacity {
    pub fn within(self, other: Self) -> Self {
        Self { context: self.context.min(other.context), pages: self.pages.min(other.pages) }
    }
}

/// The request for exactly that.
impl From<Capacity> for KvRequest {
    fn from(Capacity { context, pages }: Capacity) -> Self {
        Self { context: Some(context), tokens: Some(pages * PAGE_TOKENS) }
    }
}

impl KvRequest {
    pub fn fit(self, graph: &Graph, device: &str, memory: Memory) -> Result<Capacity, LoadError> {
        let page_bytes = graph.attention.kv_bytes_per_token().max(1) * PAGE_TOKENS as u64
            + graph.attention.history_bytes_per_page();
        let pages_for = |tokens: usize| tokens.div_ceil(PAGE_TOKENS).max(1);
        let room = (memory.free.saturating_sub(memory.fixed) / page_bytes) as usize;

        let least_context = self.context.unwrap_or(LEAST_CONTEXT.min(graph.trained_context));
        let least_tokens = match (self.context, self.tokens) {
            (Some(context), Some(tokens)) => context.max(tokens),
            (_, tokens) => tokens.unwrap_or(least_context),
        };
        if room < pages_for(least_tokens) {
            let cache = page_bytes.saturating_mul(pages_for(least_tokens) as u64);
            return Err(LoadError::DoesNotFit {
                device: device.to_owned(),
                context: least_tokens,
                needed: memory.fixed.saturating_add(cache),
                free: memory.free,
            });
        }

        let context = self.context.unwrap_or(graph.trained_context);
        let pages = match self.tokens {
            Some(_) => pages_for(least_tokens),
            // A tenth stays free for the desktop and other programs, unless it was asked for.
            None => pages_for(context.max(memory.preferred_tokens))
                .min(room - room / 10)
                .max(pages_for(least_tokens)),
        };
        Ok(Capacity { context: context.min(pages * PAGE_TOKENS), pages })
    }
}
