//! RoPE's frequencies, and the ways of stretching them over a longer context.

use std::f64::consts::TAU;
use std::fmt;
use std::str::FromStr;

use lazaret_graph::{Rope, RopePairing};
use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::error::require;

#[derive(Clone, Debug)]
pub(crate) struct RopeConfig {
    pub pairing: RopePairing,
    /// The elements at the start of a head that turn.
    pub turned: usize,
    pub base: f64,
    pub scaling: Scaling,
    /// One for each pair, or none. GGUF stores Llama 3's scaling this way.
    pub divisors: Vec<f32>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scaling {
    None,
    Linear { factor: f64 },
    Llama3 { factor: f64, original_context: usize, low_turns: f64, high_turns: f64 },
    Yarn(Yarn),
}

/// Pairs that turn more than `fast_turns` times in the original context keep their frequency, those
/// that turn less than `slow_turns` times are slowed by `factor`, and those between are blended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Yarn {
    pub factor: f64,
    pub original_context: usize,
    pub fast_turns: f64,
    pub slow_turns: f64,
    pub magnitude: f64,
    /// Whether the blend starts and ends on whole pairs.
    pub truncate: bool,
}

/// RoPE scaling that the user asks for in place of the file's: `none`, `linear:FACTOR` or
/// `yarn:FACTOR[:ORIGINAL_CONTEXT]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RopeOverride {
    None,
    Linear { factor: f64 },
    Yarn { factor: f64, original_context: Option<usize> },
}

impl RopeConfig {
    pub fn build(&self, head_dim: usize) -> Result<Rope, Problem> {
        let Self { base, scaling, pairing, turned, ref divisors } = *self;
        let pairs = turned / 2;
        require!(
            (2..=head_dim).contains(&turned) && turned % 2 == 0,
            "its RoPE turns {turned} of a head's {head_dim} elements"
        );
        require!(base > 1.0 && base.is_finite(), "its RoPE base is {base}");
        require!(
            divisors.is_empty() || divisors.len() == pairs,
            "it has {} RoPE factors for {pairs} pairs",
            divisors.len()
        );
        let frequency = |pair: usize| {
            let plain = base.powf(-(pair as f64) / pairs as f64);
            let divisor = divisors.get(pair).map_or(1.0, |&divisor| f64::from(divisor));
            let (factor, slowed_share) = match scaling {
                Scaling::None => (1.0, 0.0),
                Scaling::Linear { factor } => (factor, 1.0),
                Scaling::Llama3 { factor, original_context, low_turns, high_turns } => {
                    let turns = original_context as f64 * plain / TAU;
                    (factor, (high_turns - turns) / (high_turns - low_turns))
                }
                Scaling::Yarn(yarn) => (yarn.factor, yarn.ramp(pair, pairs, base)),
            };
            let slowed_share = slowed_share.clamp(0.0, 1.0);
            (plain * (1.0 - slowed_share + slowed_share / factor) / divisor) as f32
        };
        let frequencies: Vec<f32> = (0..pairs).map(frequency).collect();
        let magnitude = if let Scaling::Yarn(yarn) = scaling { yarn.magnitude as f32 } else { 1.0 };
        require!(
            frequencies.iter().chain([&magnitude]).all(|x| x.is_finite() && *x > 0.0),
            "its RoPE scaling ({scaling:?}) gives no usable frequencies"
        );
        Ok(Rope { pairing, frequencies, magnitude })
    }

    /// Replaces the scaling, and gives the context that the model then has.
    pub fn replace_scaling(&mut self, wanted: RopeOverride, context: usize) -> usize {
        let unscaled = match self.scaling {
            Scaling::Yarn(yarn) => yarn.original_context,
            Scaling::Linear { factor } => (context as f64 / factor) as usize,
            Scaling::None | Scaling::Llama3 { .. } => context,
        };
        let (scaling, context) = match wanted {
            RopeOverride::None => (Scaling::None, unscaled),
            RopeOverride::Linear { factor } => {
                (Scaling::Linear { factor }, (unscaled as f64 * factor) as usize)
            }
            RopeOverride::Yarn { factor, original_context } => {
                let original = original_context.unwrap_or(unscaled);
                (Scaling::Yarn(Yarn::new(factor, original)), original)
            }
        };
        self.scaling = scaling;
        context
    }

    /// Whether the model was trained with frequencies of its own, which no override may replace.
    pub fn is_fixed(&self) -> bool {
        matches!(self.scaling, Scaling::Llama3 { .. }) || !self.divisors.is_empty()
    }
}

impl Scaling {
    /// Qwen's instructions add YaRN to a configuration and leave its stated context as it was.
    pub fn context(self, stated: usize) -> usize {
        match self {
            Self::Yarn(yarn) => stated.max((yarn.original_context as f64 * yarn.factor) as usize),
            _ => stated,
        }
        .min(i32::MAX as usize)
    }
}

impl Yarn {
    pub fn new(factor: f64, original_context: usize) -> Self {
        let magnitude = Self::magnitude(factor, 1.0);
        Self {
            factor,
            original_context,
            fast_turns: 32.0,
            slow_turns: 1.0,
            magnitude,
            truncate: true,
        }
    }

    pub fn magnitude(factor: f64, weight: f64) -> f64 {
        1.0 + 0.1 * weight * factor.max(1.0).ln()
    }

    fn ramp(&self, pair: usize, pairs: usize, base: f64) -> f64 {
        let pair_that_turns = |turns: f64| {
            pairs as f64 * (self.original_context as f64 / (turns * TAU)).ln() / base.ln()
        };
        let (mut first, mut last) =
            (pair_that_turns(self.fast_turns), pair_that_turns(self.slow_turns));
        if self.truncate {
            (first, last) = (first.floor(), last.ceil());
        }
        let (first, last) = (first.max(0.0), last.min((2 * pairs - 1) as f64));
        (pair as f64 - first) / (last - first).max(0.001)
    }
}

impl FromStr for RopeOverride {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let factor = |text: &str| text.parse().ok().filter(|f| (1.0..=1024.0).contains(f));
        let parse = || match *text.split(':').collect::<Vec<_>>() {
            ["none"] => Some(Self::None),
            ["linear", by] => Some(Self::Linear { factor: factor(by)? }),
            ["yarn", by] => Some(Self::Yarn { factor: factor(by)?, original_context: None }),
            ["yarn", by, original] => Some(Self::Yarn {
                factor: factor(by)?,
                original_context: Some(original.parse().ok().filter(|&tokens| tokens > 0)?),
            }),
            _ => None,
        };
        parse().ok_or_else(|| {
            format!(
                "{text:?} is no RoPE scaling: write none, linear:FACTOR or \
                 yarn:FACTOR[:ORIGINAL_CONTEXT], with a factor from 1 to 1024"
            )
        })
    }
}

impl fmt::Display for RopeOverride {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => write!(f, "none"),
            Self::Linear { factor } => write!(f, "linear:{factor}"),
            Self::Yarn { factor, original_context: None } => write!(f, "yarn:{factor}"),
            Self::Yarn { factor, original_context: Some(n) } => write!(f, "yarn:{factor}:{n}"),
        }
    }
}
