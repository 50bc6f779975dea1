//! What the engine is asked for, and why it may say no.

use lazaret_backend::{MAX_TOP_LOGPROBS, Sampling, TokenId};
use lazaret_grammar::{Grammar, GrammarError};
use serde::{Deserialize, Serialize};

/// Below this a draw is greedy in all but name, and dividing by it could overflow a logit.
const LEAST_TEMPERATURE: f32 = 1e-5;

/// Bounds biases and penalties, so that no request can make a logit infinite: that is a fault.
const LARGEST_ADJUSTMENT: f32 = 1e6;

/// Chosen by the caller, in order of arrival: lower ids start first and are pre-empted last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub prompt: Vec<TokenId>,
    /// The answer so far, when it was begun elsewhere. These are replayed and not reported again.
    pub generated: Vec<TokenId>,
    /// The length of the whole answer, `generated` included. It is lowered to fit the context.
    pub max_tokens: usize,
    /// Tokens that end the answer. With none, it runs to `max_tokens`.
    pub end_tokens: Vec<TokenId>,
    pub sampling: Sampling,
    pub logit_bias: Vec<(TokenId, f32)>,
    /// Only requests with the same salt share cached pages.
    pub cache_salt: Vec<u8>,
    /// What the whole answer must match, `generated` included.
    pub grammar: Option<Grammar>,
    pub scoring: Option<Scoring>,
    /// Asks for the prompt's embedding in place of an answer.
    pub embed: bool,
    /// Nobody will read the answer's log-probabilities, so an engine may leave them at zero.
    pub ignores_logprobs: bool,
}

/// Asks for the log-probability of each token of the prompt from position `start` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scoring {
    /// The first token has none, so 0 counts as 1.
    pub start: usize,
    /// How many of the likeliest tokens to report beside each.
    pub top: u32,
}

/// Why a request was not taken. None of these is a fault of the engine's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    #[error("{0} requests are already waiting: try again later")]
    QueueFull(usize),
    #[error("the prompt has {tokens} tokens and the context holds {context}, answer included")]
    TooLong { tokens: usize, context: usize },
    #[error("{0}")]
    Invalid(String),
    /// This engine could not run it, and another may.
    #[error("{0}")]
    Unable(String),
    #[error(transparent)]
    Grammar(GrammarError),
}

impl Request {
    /// A greedy request with no end token, bias or salt.
    pub fn new(prompt: Vec<TokenId>, max_tokens: usize) -> Self {
        Self {
            prompt,
            generated: Vec::new(),
            max_tokens,
            end_tokens: Vec::new(),
            sampling: Sampling::GREEDY,
            logit_bias: Vec::new(),
            cache_salt: Vec::new(),
            grammar: None,
            scoring: None,
            embed: false,
            ignores_logprobs: false,
        }
    }

    /// Refuses what a back end could not run, and brings the rest within its range.
    pub fn checked(mut self, context: usize, vocab: usize) -> Result<Self, Refusal> {
        require(!self.prompt.is_empty(), "the prompt has no tokens")?;
        if self.embed {
            self = Self { embed: true, cache_salt: self.cache_salt, ..Self::new(self.prompt, 0) };
        }
        if let Some(Scoring { top, .. }) = self.scoring {
            check_sampling(&Sampling { top_logprobs: top, ..Sampling::GREEDY })?;
        }
        let tokens = self.prompt.len() + self.generated.len();
        // An answer cut off here by a smaller context would not be the one that was begun.
        if tokens + usize::from(self.generated.len() < self.max_tokens) > context {
            return Err(Refusal::TooLong { tokens, context });
        }
        self.max_tokens = self.max_tokens.min(context - self.prompt.len());

        let biased = self.logit_bias.iter().map(|(token, _)| token);
        let mut all = self.prompt.iter().chain(&self.generated).chain(biased);
        if let Some(TokenId(token)) = all.find(|token| token.0 as usize >= vocab) {
            let message = format!("token {token} is outside the vocabulary of {vocab}");
            return Err(Refusal::Invalid(message));
        }
        for (_, bias) in &mut self.logit_bias {
            require(!bias.is_nan(), "a logit_bias is not a number")?;
            *bias = bias.clamp(-LARGEST_ADJUSTMENT, LARGEST_ADJUSTMENT);
        }
        check_sampling(&self.sampling)?;
        if self.sampling.temperature < LEAST_TEMPERATURE {
            self.sampling.temperature = 0.0;
        }
        Ok(self)
    }
}

fn check_sampling(sampling: &Sampling) -> Result<(), Refusal> {
    let large = LARGEST_ADJUSTMENT;
    for (name, value, least, most) in [
        ("temperature", sampling.temperature, 0.0, large),
        ("top_p", sampling.top_p, 0.0, 1.0),
        ("min_p", sampling.min_p, 0.0, 1.0),
        ("repetition_penalty", sampling.repetition_penalty, 1.0 / large, large),
        ("frequency_penalty", sampling.frequency_penalty, -large, large),
        ("presence_penalty", sampling.presence_penalty, -large, large),
        ("top_logprobs", sampling.top_logprobs as f32, 0.0, MAX_TOP_LOGPROBS as f32),
    ] {
        if !(least..=most).contains(&value) {
            let message = format!("{name} is {value}: it must be from {least} to {most}");
            return Err(Refusal::Invalid(message));
        }
    }
    Ok(())
}

pub(crate) fn require(holds: bool, otherwise: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Invalid(otherwise.to_owned())) }
}
