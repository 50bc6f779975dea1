//! Which type each matrix of a random model has.

use lazaret_graph::WeightType::{self, *};

use super::Shape;
use crate::weights::{self, Part, Wanted, zaya};

/// In every mix, routers, norms and biases are F32, and a matrix whose width is no multiple of 256
/// takes a type with blocks of 32 in place of one with groups of 256.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    All(WeightType),
    /// What `llama-quantize` calls Q4_K_M.
    Q4KM,
    /// What `llama-quantize` calls IQ4_XS.
    Iq4Xs,
    /// Each matrix takes the next of the fifteen types.
    Cycle,
}

impl From<WeightType> for Mix {
    fn from(kind: WeightType) -> Self {
        Self::All(kind)
    }
}

pub(super) fn is_router(part: Part) -> bool {
    [weights::ROUTER, zaya::ROUTER_FIRST, zaya::ROUTER_SECOND, zaya::ROUTER_OUTPUT].contains(&part)
}

impl Mix {
    pub(super) fn kind(self, shape: &Shape, wanted: &Wanted, index: usize) -> WeightType {
        let part = wanted.part;
        let is_output = part == weights::OUTPUT || (part == weights::EMBEDDING && shape.tied);
        let (layer, eighth) = (wanted.layer.unwrap_or(0), shape.layers / 8);
        let is_wide_layer =
            layer < eighth || layer >= 7 * shape.layers / 8 || (layer - eighth) % 3 == 2;
        let is_sensitive = [weights::V, weights::DOWN, weights::EXPERT_DOWN].contains(&part);
        let kind = match self {
            _ if is_router(part) => F32,
            Self::All(kind) => kind,
            Self::Cycle => WeightType::ALL[index % WeightType::ALL.len()],
            Self::Q4KM | Self::Iq4Xs if is_output => Q6_K,
            Self::Q4KM if is_wide_layer && is_sensitive => Q6_K,
            Self::Q4KM => Q4_K,
            Self::Iq4Xs if part == weights::V && shape.heads / shape.kv_heads >= 4 => Q5_K,
            Self::Iq4Xs => IQ4_XS,
        };
        match kind {
            _ if wanted.shape[2].is_multiple_of(kind.group_weights()) => kind,
            Q4_K => Q5_0,
            Q5_K => Q5_1,
            Q6_K => Q8_0,
            _ => IQ4_NL,
        }
    }
}
