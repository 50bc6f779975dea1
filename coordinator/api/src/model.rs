//! A model as a coordinator knows it: its card, made ready for use.

use std::sync::Arc;

use lazaret_proto::{GenerateRequest, ModelCard, Sampling, SamplingDefaults};
use tokenizers::Tokenizer;

use crate::output::{Ending, Pieces, Transcriber};
use crate::prompt::{Encoder, Template};
use crate::{ApiError, Conversation, ErrorKind, Request, Settings};

/// Dividing by less than this can overflow a logit, and the draw is as good as greedy.
const LOWEST_TEMPERATURE: f32 = 1e-5;

#[derive(Debug, thiserror::Error)]
#[error("its tokenizer cannot be used: {0}")]
pub struct CardError(pub(crate) String);

pub struct TextModel {
    encoder: Encoder,
    pieces: Arc<Pieces>,
    /// A model with no usable template may still join the fleet: only chat needs one.
    template: Result<Template, String>,
    leading_token: Option<u32>,
    end_tokens: Vec<u32>,
    vocabulary: u32,
    defaults: SamplingDefaults,
}

/// What a request needs from outside, given as values so that preparing it stays pure.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances {
    /// The largest context among the model's nodes.
    pub context: u32,
    /// Used if the client gave none.
    pub seed: u64,
    pub unix_seconds: u64,
}

/// A request in tokens, and what turns each of its choices back into text.
pub struct Prepared {
    /// For choice 0. The caller fills in `content_hash` and `request_id`.
    pub tokens: GenerateRequest,
    pub transcribers: Vec<Transcriber>,
}

impl TextModel {
    pub fn new(card: ModelCard) -> Result<Self, CardError> {
        let tokenizer = Tokenizer::from_bytes(&card.tokenizer_json)
            .map_err(|error| CardError(error.to_string()))?;
        let bos = card.bos_token.as_deref();
        let template = match &card.chat_template {
            Some(source) => Template::new(source, bos, card.eos_token.as_deref())
                .map_err(|error| format!("has a chat template that cannot be read: {error}")),
            None => Err("has no chat template: serve its instruction-tuned version".into()),
        };
        Ok(Self {
            template,
            leading_token: bos.filter(|_| card.add_bos).and_then(|bos| tokenizer.token_to_id(bos)),
            pieces: Arc::new(Pieces::new(&tokenizer)?),
            encoder: Encoder::new(tokenizer)?,
            end_tokens: card.end_tokens,
            vocabulary: card.vocabulary,
            defaults: card.sampling_defaults.unwrap_or_default(),
        })
    }

    pub fn prepare(&self, request: Request, given: Circumstances) -> Result<Prepared, ApiError> {
        let Request { conversation, settings, .. } = request;
        if let Some(token) = settings.logit_bias.keys().find(|&&token| token >= self.vocabulary) {
            let problem = format!("{token} is not among the model's {} tokens", self.vocabulary);
            return Err(ApiError::invalid("logit_bias", problem));
        }
        let prompt = self.prompt(&conversation, given)?;
        let room = given.context - prompt.len() as u32;
        let max_tokens = settings.max_tokens.map_or(room, |asked| asked.min(room));
        let sampling = self.sampling(&settings, given.seed);
        let ending = Arc::new(Ending {
            end_tokens: if settings.ignore_eos { Vec::new() } else { self.end_tokens.clone() },
            stop: settings.stop,
        });
        let logprobs = settings.logprobs.is_some();
        let opens_text = !conversation.is_continued();
        let transcribers = (0..settings.choices.unwrap_or(1))
            .map(|choice| {
                Transcriber::new(choice, self.pieces.clone(), ending.clone(), logprobs, opens_text)
            })
            .collect();
        let tokens = GenerateRequest {
            prompt,
            sampling: Some(sampling),
            logit_bias: settings.logit_bias,
            max_tokens,
            ignore_eos: settings.ignore_eos,
            cache_salt: settings.cache_salt,
            ..GenerateRequest::default()
        };
        Ok(Prepared { tokens, transcribers })
    }

    /// The tokens of a conversation: at least one, and fewer than the context.
    fn prompt(&self, chat: &Conversation, given: Circumstances) -> Result<Vec<u32>, ApiError> {
        let template = (self.template.as_ref())
            .map_err(|why| ApiError::new(ErrorKind::Unsupported, format!("This model {why}.")))?;
        let text = template.render(chat, self.encoder.shield(), given.unix_seconds)?;
        // Tokenizing takes many times the text's size in memory, so the hopeless are spared it.
        let fewest = text.len() / self.pieces.longest();
        if fewest > given.context as usize {
            return Err(ApiError::context_exceeded(given.context, format!("at least {fewest}")));
        }
        let mut tokens =
            (self.encoder.encode(&text)).map_err(|error| ApiError::invalid("messages", error))?;
        if let Some(leading) = self.leading_token.filter(|bos| tokens.first() != Some(bos)) {
            tokens.insert(0, leading);
        }
        match tokens.len() {
            0 => Err(ApiError::invalid("messages", "the model's template makes nothing of them")),
            count if count >= given.context as usize => {
                Err(ApiError::context_exceeded(given.context, count))
            }
            _ => Ok(tokens),
        }
    }

    fn sampling(&self, settings: &Settings, seed: u64) -> Sampling {
        let defaults = &self.defaults;
        let temperature = settings.temperature.or(defaults.temperature).unwrap_or(1.0);
        Sampling {
            temperature: if temperature < LOWEST_TEMPERATURE { 0.0 } else { temperature },
            top_k: settings.top_k.or(defaults.top_k).unwrap_or(0),
            // Clients send 0 to mean the likeliest token alone, not no token at all.
            top_p: settings.top_p.or(defaults.top_p).unwrap_or(1.0).max(f32::EPSILON),
            min_p: settings.min_p.or(defaults.min_p).unwrap_or(0.0),
            repetition_penalty: (settings.repetition_penalty.or(defaults.repetition_penalty))
                .unwrap_or(1.0),
            frequency_penalty: settings.frequency_penalty.unwrap_or(0.0),
            presence_penalty: settings.presence_penalty.unwrap_or(0.0),
            seed: settings.seed.unwrap_or(seed),
            choice: 0,
            top_logprobs: settings.logprobs.unwrap_or(0),
        }
    }
}
