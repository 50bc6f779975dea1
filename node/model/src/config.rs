//! A model's sizes, whatever file they came from, and the limits that the kernels set on them.

use crate::Problem;
use crate::error::require;
use crate::rope::RopeConfig;

/// Far above any published model, and low enough that a product of three cannot overflow.
pub(crate) const LARGEST_SIZE: usize = 1 << 21;
const MOST_LAYERS: usize = 1024;
const MOST_EXPERTS: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub layers: usize,
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// The width of the feed-forward block, or of one expert.
    pub ffn: usize,
    pub vocab: usize,
    pub epsilon: f32,
    pub experts: usize,
    pub experts_used: usize,
    /// Whether the chosen experts' weights sum to one.
    pub renormalise: bool,
    /// The width of ZAYA1's router. Zero in other models.
    pub router: usize,
    pub context: usize,
    /// How far back some layer attends, if not to the start.
    pub sliding_window: Option<usize>,
    pub rope: RopeConfig,
}

impl Config {
    pub fn check(&self) -> Result<(), Problem> {
        let Self { heads, kv_heads, head_dim, experts, experts_used, epsilon, .. } = *self;
        for (what, size, step, most) in [
            ("layer count", self.layers, 1, MOST_LAYERS),
            ("hidden size", self.hidden, 32, LARGEST_SIZE),
            ("head count", heads, 1, 1024),
            ("KV head count", kv_heads, 1, heads),
            ("head size", head_dim, 32, 256),
            ("feed-forward size", self.ffn, 32, LARGEST_SIZE),
            ("vocabulary size", self.vocab, 1, LARGEST_SIZE),
            ("context length", self.context, 1, i32::MAX as usize),
        ] {
            require!((1..=most).contains(&size), "its {what} is {size}, outside 1 to {most}");
            require!(size % step == 0, "its {what} is {size}, which is no multiple of {step}");
        }
        require!(heads % kv_heads == 0, "its {heads} heads cannot share {kv_heads} KV heads");
        require!(
            experts <= MOST_EXPERTS && (experts.min(1)..=experts).contains(&experts_used),
            "it uses {experts_used} of {experts} experts"
        );
        require!(epsilon > 0.0 && epsilon < 1.0, "its norm epsilon is {epsilon}");
        Ok(())
    }

    /// The kernels attend to the start of the sequence, which is exact only within the window.
    pub fn usable_context(&self) -> usize {
        let trained = self.rope.scaling.context(self.context);
        self.sliding_window.filter(|&window| window > 0).map_or(trained, |w| w.min(trained))
    }
}
