//! llama-server's `/completion`: what it is sent, and what it says.

use std::collections::BTreeMap;

use lazaret_backend::{Mask, Sampled, TokenId};
use lazaret_engine::Request;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::{CallError, Client, Reply};

/// A parser that reads nothing. b9222 runs every answer through its chat parser, which answers 500
/// to text that is not UTF-8, as that of a stream resumed inside a character is.
const NO_PARSER: &str = r#"{"parsers":[{"type":"epsilon"}],"rules":{},"root":0}"#;

/// More than between any two logits, and small enough to leave them three decimals.
const DECISIVE_BIAS: f32 = 1e4;

/// One call, which goes on from the end of a request's answer so far.
pub(crate) struct Completion(Value);

/// An event of a stream, or the whole of a plain answer.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Said {
    pub content: String,
    pub tokens: Vec<TokenId>,
    pub tokens_predicted: usize,
    pub stop: bool,
    pub stop_type: String,
    pub prompt_progress: Option<Progress>,
    pub timings: Option<Timings>,
    completion_probabilities: Vec<Chance>,
    error: Option<Complaint>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Progress {
    pub cache: usize,
    pub processed: usize,
    pub total: usize,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Timings {
    pub cache_n: i64,
    pub predicted_ms: Option<f64>,
}

#[derive(Debug, Deserialize)]
struct Chance {
    id: TokenId,
    /// JSON has no NaN, so one comes as null.
    logprob: Option<f32>,
    #[serde(default)]
    top_logprobs: Vec<Chance>,
}

#[derive(Debug, Deserialize)]
struct Complaint {
    code: u16,
}

impl Completion {
    /// Every sampler is named, since one that is left out takes the server's default.
    pub fn new(request: &Request, slot: usize, may_reuse: bool) -> Self {
        let (sampling, tokens) =
            (&request.sampling, [&request.prompt[..], &request.generated].concat());
        let mut biases = BTreeMap::new();
        // The server charges the frequency penalty for the prompt's tokens too.
        let refunds = request.prompt.iter().map(|&token| (token, sampling.frequency_penalty));
        for (token, bias) in refunds.chain(request.logit_bias.iter().copied()) {
            if bias != 0.0 {
                *biases.entry(token).or_insert(0.0) += bias;
            }
        }
        let window = request.prompt.len() + request.max_tokens;
        Self(json!({
            "id_slot": slot,
            "cache_prompt": may_reuse,
            "n_predict": request.max_tokens.saturating_sub(request.generated.len()),
            "n_probs": if request.ignores_logprobs { 0 } else { sampling.top_logprobs.max(1) },
            "post_sampling_probs": false,
            "samplers": ["penalties", "temperature", "top_k", "top_p", "min_p"],
            "temperature": sampling.temperature,
            "top_k": sampling.top_k.min(i32::MAX as u32),
            "top_p": sampling.top_p,
            "min_p": sampling.min_p,
            "repeat_penalty": sampling.repetition_penalty,
            "frequency_penalty": sampling.frequency_penalty,
            "presence_penalty": sampling.presence_penalty,
            "repeat_last_n": if sampling.has_penalties() { window } else { 0 },
            "logit_bias": Vec::from_iter(biases),
            // 31 bits, since the largest seed of 32 asks for a random one.
            "seed": sampling.random_bits(tokens.len()) >> 33,
            "min_keep": 0, "typical_p": 1.0, "top_n_sigma": -1.0, "xtc_probability": 0.0,
            "dynatemp_range": 0.0, "dry_multiplier": 0.0, "mirostat": 0, "adaptive_target": -1.0,
            "ignore_eos": false,
            "chat_parser": NO_PARSER,
            "return_tokens": true,
            "response_fields": [
                "tokens", "tokens_predicted", "stop", "stop_type", "timings",
                "completion_probabilities",
            ],
            "prompt": tokens,
        }))
    }

    /// Asks only for the `count` likeliest tokens after `tokens`. A token that ends inside a
    /// character would come without them, so `whole` is drawn in its place.
    pub fn look(tokens: Vec<TokenId>, slot: usize, whole: TokenId, count: usize) -> Self {
        let logit_bias = vec![(whole, DECISIVE_BIAS)];
        let mut look = Self::new(&Request { logit_bias, ..Request::new(tokens, 1) }, slot, true);
        look.0["n_probs"] = count.into();
        look
    }

    pub fn within(mut self, mask: &Mask, vocab: usize) -> Self {
        let (allowed, banned): (Vec<_>, _) =
            (0..vocab as u32).map(TokenId).partition(|&token| mask.allows(token));
        let is_plain = self.0["repeat_last_n"] == 0;
        if let Some(biases) = self.0["logit_bias"].as_array_mut() {
            // The shorter list is quicker, but a penalty would scale a bias along with its logit.
            match is_plain && biases.is_empty() && allowed.len() < banned.len() {
                true => biases.extend(allowed.iter().map(|token| json!([token, DECISIVE_BIAS]))),
                false => biases.extend(banned.iter().map(|token| json!([token, false]))),
            }
        }
        self
    }

    pub async fn stream(mut self, client: &Client) -> Result<Stream, CallError> {
        for wish in ["stream", "return_progress", "timings_per_token"] {
            self.0[wish] = true.into();
        }
        Ok(Stream(client.open("/completion", Some(&self.0)).await?))
    }

    /// Unlike a stream, this names its token even if that ends inside a character.
    pub async fn one_token(mut self, client: &Client) -> Result<Said, CallError> {
        self.0["n_predict"] = 1.into();
        client.call("/completion", Some(&self.0)).await
    }
}

pub(crate) struct Stream(Reply);

impl Stream {
    /// Dropping this future loses nothing.
    pub async fn next(&mut self) -> Result<Said, CallError> {
        match self.0.event().await? {
            Said { error: Some(Complaint { code }), .. } => Err(CallError::Status(code)),
            said => Ok(said),
        }
    }
}

impl Said {
    /// None if the log-probability of `token` is not here.
    pub fn sampled(&self, token: TokenId, top: u32) -> Option<Sampled> {
        let drawn = self.completion_probabilities.first()?;
        let pair = |chance: &Chance| (chance.id, chance.logprob.unwrap_or(f32::NAN));
        let mut all = [drawn].into_iter().chain(&drawn.top_logprobs).map(pair);
        let (_, logprob) = all.find(|&(id, _)| id == token)?;
        let top = drawn.top_logprobs.iter().take(top as usize).map(pair).collect();
        Some(Sampled { token, logprob, top })
    }
}
