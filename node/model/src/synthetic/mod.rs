//! Seeded random models, built in memory, for tests and benchmarks.
//!
//! Every matrix has variance 1 / fan-in, so activations stay near 1 and attention is far from
//! uniform, and the logits have a spread of about 3. A mistake in a kernel then shows in the output.

mod mix;
mod random;
mod shape;

use lazaret_graph::{Graph, Tensor, WeightType};
pub use mix::Mix;
pub use shape::Shape;

use crate::architectures::Architecture;
use crate::config::Config;
use crate::rope::{RopeConfig, Scaling};
use crate::weights::{self, Use, Wanted, Weights};
use crate::{Problem, decoder};

const LOGIT_SPREAD: f32 = 3.0;

/// The same arguments give the same bytes.
///
/// # Panics
/// If no model can have this shape. Shapes are written in code, never read from outside.
pub fn graph(shape: &Shape, mix: impl Into<Mix>, seed: u64) -> Graph {
    let mut source = Random { shape, mix: mix.into(), seed, matrices: 0 };
    Architecture::named(shape.architecture)
        .and_then(|found| decoder::build(found, &config(shape, found), &mut source))
        .unwrap_or_else(|problem| panic!("{shape:?} {problem}"))
}

fn config(shape: &Shape, architecture: &Architecture) -> Config {
    Config {
        layers: shape.layers,
        hidden: shape.hidden,
        heads: shape.heads,
        kv_heads: shape.kv_heads,
        head_dim: shape.head_dim,
        ffn: shape.ffn,
        vocab: shape.vocab,
        epsilon: 1e-6,
        experts: shape.experts,
        experts_used: shape.experts_used,
        renormalise: true,
        router: shape.router,
        context: shape.trained_context,
        sliding_window: None,
        rope: RopeConfig {
            pairing: architecture.gguf_pairing,
            turned: if architecture.is_zaya() { shape.head_dim / 2 } else { shape.head_dim },
            base: shape.rope_base,
            scaling: Scaling::None,
            divisors: Vec::new(),
        },
    }
}

struct Random<'a> {
    shape: &'a Shape,
    mix: Mix,
    seed: u64,
    matrices: usize,
}

impl Weights for Random<'_> {
    fn take(&mut self, wanted: &Wanted) -> Result<Option<Tensor>, Problem> {
        let is_own_output = wanted.part == weights::OUTPUT && !self.shape.tied;
        if !wanted.required && !is_own_output {
            return Ok(None);
        }
        let name = wanted.gguf_name();
        let seed = name.bytes().fold(self.seed, |seed, byte| random::mixed(seed ^ u64::from(byte)));
        let [matrices, rows, cols] = wanted.shape;
        let (kind, mean, deviation) = match wanted.usage {
            Use::Norm => (WeightType::F32, 1.0, 0.12),
            // With larger ones, the many biases of ZAYA1 would send every token to one expert.
            Use::Bias if self.shape.router > 0 => (WeightType::F32, 0.0, 0.02),
            Use::Bias => (WeightType::F32, 0.0, 0.3),
            Use::Kernel => (WeightType::F32, 0.0, (cols as f32).sqrt().recip()),
            Use::Matrix => {
                let kind = self.mix.kind(self.shape, wanted, self.matrices);
                self.matrices += usize::from(!mix::is_router(wanted.part));
                let gain = if wanted.layer.is_none() { LOGIT_SPREAD } else { 1.0 };
                (kind, 0.0, gain / (cols as f32).sqrt())
            }
        };
        let data = random::weights(kind, matrices * rows * cols, mean, deviation, seed).into();
        Ok(Some(Tensor { name, kind, matrices, rows, cols, data }))
    }

    fn left_over(&self) -> Option<&str> {
        None
    }
}
