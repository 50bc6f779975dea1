//! How a token is drawn. Both back ends do these things, in this order:
//!
//! 1. Log-probabilities are taken from the raw logits.
//! 2. A token seen in the prompt or the answer has its logit divided by `repetition_penalty` (or
//!    multiplied, if negative). It then loses `frequency_penalty` for each time that it was
//!    generated and `presence_penalty` if it ever was, and gains its bias. A token outside the
//!    mask, if there is one, is dropped.
//! 3. At temperature 0 the largest logit wins, ties to the lowest id.
//! 4. Otherwise logits are divided by the temperature; `top_k` keeps the largest; `top_p` keeps the
//!    fewest of those whose share of them reaches it; `min_p` drops any less likely than that share
//!    of the best. Ties at a cut are kept.
//! 5. One is drawn, by a random number that depends on the seed, the choice and the position alone.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::TokenId;

pub const MAX_TOP_LOGPROBS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub temperature: f32,
    /// Zero keeps every token.
    pub top_k: u32,
    pub top_p: f32,
    pub min_p: f32,
    pub repetition_penalty: f32,
    pub frequency_penalty: f32,
    pub presence_penalty: f32,
    pub seed: u64,
    /// Which of a request's `n` answers this is.
    pub choice: u32,
    /// How many of the likeliest tokens to report, up to [`MAX_TOP_LOGPROBS`].
    pub top_logprobs: u32,
}

impl Sampling {
    pub const GREEDY: Self = Self {
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        repetition_penalty: 1.0,
        frequency_penalty: 0.0,
        presence_penalty: 0.0,
        seed: 0,
        choice: 0,
        top_logprobs: 0,
    };

    pub fn has_penalties(&self) -> bool {
        self.repetition_penalty != 1.0
            || self.frequency_penalty != 0.0
            || self.presence_penalty != 0.0
    }

    /// The random bits for the token that will stand at `position`: SplitMix64's finaliser over
    /// the counter, so that no state has to move with a request.
    pub fn random_bits(&self, position: usize) -> u64 {
        let mix = |x: u64| {
            let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            x ^ x >> 31
        };
        mix(mix(self.seed) ^ (u64::from(self.choice) << 32 | position as u64))
    }
}

/// All that a back end needs to draw one token.
#[derive(Clone, Debug, PartialEq)]
pub struct Draw {
    pub sampling: Sampling,
    /// In order of token, each once. When the row's input is [`crate::Input::Drawn`], that token is
    /// not counted here: the back end counts it as generated once more.
    pub adjustments: Vec<Adjustment>,
    pub mask: Option<Mask>,
}

impl From<Sampling> for Draw {
    fn from(sampling: Sampling) -> Self {
        Self { sampling, adjustments: Vec::new(), mask: None }
    }
}

/// The tokens that may be drawn, of which there is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mask(Arc<[u32]>);

impl Mask {
    /// Token `t` is bit `t % 32` of word `t / 32`. None if no token below `vocab` is set.
    pub fn new(words: &[u32], vocab: usize) -> Option<Self> {
        let word = |index: usize| {
            let inside = u32::MAX >> ((index + 1) * 32).saturating_sub(vocab);
            words.get(index).map_or(0, |word| word & inside)
        };
        let words: Arc<[u32]> = (0..vocab.div_ceil(32)).map(word).collect();
        words.iter().any(|&word| word != 0).then_some(Self(words))
    }

    pub fn of(tokens: impl IntoIterator<Item = TokenId>, vocab: usize) -> Option<Self> {
        let mut words = vec![0; vocab.div_ceil(32)];
        for TokenId(token) in tokens {
            *words.get_mut(token as usize / 32)? |= 1 << (token % 32);
        }
        Self::new(&words, vocab)
    }

    pub fn words(&self) -> &[u32] {
        &self.0
    }

    pub fn allows(&self, TokenId(token): TokenId) -> bool {
        self.0.get(token as usize / 32).is_some_and(|word| word >> (token % 32) & 1 == 1)
    }
}

/// A token that has a bias, or that the penalties apply to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adjustment {
    pub token: TokenId,
    pub in_prompt: bool,
    pub times_generated: u32,
    pub bias: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampled {
    pub token: TokenId,
    pub logprob: f32,
    /// The likeliest tokens, best first, ties to the lowest id.
    pub top: Vec<(TokenId, f32)>,
}
