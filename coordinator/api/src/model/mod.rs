//! A model as a coordinator knows it: its card, made ready for use.

mod chat;
mod plain;

use std::sync::Arc;

use lazaret_proto::{GenerateRequest, ModelCard, Sampling, SamplingDefaults};
use tokenizers::Tokenizer;

use crate::family::Thinking;
use crate::output::{Pieces, Reading, Transcriber};
use crate::prompt::{Encoder, Template};
use crate::wire::at_most;
use crate::{ApiError, Input, Request, Settings, limits};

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
    tool_template: Option<Result<Template, String>>,
    leading_token: Option<u32>,
    appended_token: Option<u32>,
    embedding_length: u32,
    embeddings_only: bool,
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

/// One prompt in tokens, and what turns each of its choices back into text.
pub struct Prepared {
    /// For choice 0. The caller fills in `content_hash` and `request_id`.
    pub tokens: GenerateRequest,
    pub transcribers: Vec<Transcriber>,
    /// The parameter to blame if an engine refuses the grammar.
    pub grammar_param: Option<&'static str>,
}

/// A prompt's own part of a [`Prepared`], before the settings that all share are added.
struct Draft {
    tokens: GenerateRequest,
    reading: Reading,
    grammar_param: Option<&'static str>,
}

impl TextModel {
    pub fn new(card: ModelCard) -> Result<Self, CardError> {
        let tokenizer = Tokenizer::from_bytes(&card.tokenizer_json)
            .map_err(|error| CardError(error.to_string()))?;
        let bos = card.bos_token.as_deref();
        let read = |source: &str| {
            Template::new(source, bos, card.eos_token.as_deref())
                .map_err(|error| format!("has a chat template that cannot be read: {error}"))
        };
        let none =
            "has no chat template: serve its instruction-tuned version, or pass --chat-template";
        Ok(Self {
            template: card.chat_template.as_deref().map_or_else(|| Err(none.into()), read),
            tool_template: card.tool_chat_template.as_deref().map(read),
            leading_token: bos.filter(|_| card.add_bos).and_then(|bos| tokenizer.token_to_id(bos)),
            appended_token: card.appended_token,
            embedding_length: card.embedding_length,
            embeddings_only: card.embeddings_only,
            pieces: Arc::new(Pieces::new(&tokenizer)?),
            encoder: Encoder::new(tokenizer)?,
            end_tokens: card.end_tokens,
            vocabulary: card.vocabulary,
            defaults: card.sampling_defaults.unwrap_or_default(),
        })
    }

    /// One for each prompt. Choices are numbered through them all.
    pub fn prepare(
        &self,
        request: Request,
        given: Circumstances,
    ) -> Result<Vec<Prepared>, ApiError> {
        let Request { input, input_param, settings, .. } = request;
        self.check_tokens("logit_bias", settings.logit_bias.keys())?;
        let is_embedding = matches!(input, Input::Embeddings { .. });
        if self.embeddings_only && !is_embedding {
            return Err(ApiError::unsupported("model", "text from a model made for embeddings"));
        }
        let drafts = match input {
            Input::Chat(chat) => self.draft_chat(&chat, &settings, given).map(|draft| vec![draft]),
            Input::Completion(completion) => self.draft_completions(completion, &settings, given),
            Input::Embeddings { texts, dimensions } => {
                self.draft_embeddings(texts, dimensions, &settings, given)
            }
        };
        let drafts = drafts.map_err(|error| named(error, input_param))?;
        let choices = settings.choices.unwrap_or(1);
        let total: usize = drafts.iter().map(|draft| draft.tokens.prompt.len()).sum();
        at_most(
            input_param,
            total * choices as usize,
            limits::BATCH_TOKENS,
            "tokens in all choices",
        )?;

        let finish = |(Draft { tokens, reading, grammar_param }, index): (Draft, u32)| {
            let room = given.context - tokens.prompt.len() as u32;
            let tokens = GenerateRequest {
                sampling: Some(self.sampling(&settings, given.seed)),
                logit_bias: settings.logit_bias.clone(),
                max_tokens: settings.max_tokens.map_or(room, |asked| asked.min(room)),
                ignore_eos: settings.ignore_eos,
                cache_salt: settings.cache_salt.clone(),
                ignores_logprobs: settings.logprobs.is_none(),
                ..tokens
            };
            let reading = Arc::new(reading);
            let own = index * choices..(index + 1) * choices;
            let transcribers =
                own.map(|choice| Transcriber::new(choice, reading.clone())).collect();
            Prepared { tokens, transcribers, grammar_param }
        };
        let prepared: Vec<Prepared> = drafts.into_iter().zip(0..).map(finish).collect();
        if let Some(alternatives) = settings.logprobs {
            let scored = |Prepared { tokens, .. }: &Prepared| {
                tokens.max_tokens as usize
                    + tokens.prompt_logprobs.map_or(0, |_| tokens.prompt.len())
            };
            let tokens = prepared.iter().map(scored).sum::<usize>() * choices as usize;
            let of = "values at most, over all prompts, choices and max_tokens,";
            at_most("logprobs", tokens * (1 + alternatives as usize), limits::LOGPROBS, of)?;
        }
        Ok(prepared)
    }

    /// A prompt of which nothing is known but its tokens. It must leave room for the answer.
    fn draft(
        &self,
        prompt: Vec<u32>,
        settings: &Settings,
        context: u32,
    ) -> Result<Draft, ApiError> {
        let answer = usize::from(settings.max_tokens != Some(0));
        if prompt.len() + answer > context as usize {
            return Err(ApiError::context_exceeded(context, prompt.len()));
        }
        if prompt.is_empty() {
            return Err(ApiError::invalid("messages", "no token comes of it"));
        }
        let reading = Reading {
            pieces: self.pieces.clone(),
            end_tokens: if settings.ignore_eos { Vec::new() } else { self.end_tokens.clone() },
            stop: settings.stop.clone(),
            wants_logprobs: settings.logprobs.is_some(),
            is_continued: true,
            thinking: Thinking::Off,
            calls: None,
            echo: None,
            dimensions: None,
        };
        let tokens = GenerateRequest { prompt, ..GenerateRequest::default() };
        Ok(Draft { tokens, reading, grammar_param: None })
    }

    /// Takes shielded text, and gives it one BOS if the model wants one.
    fn encode(&self, text: &str, context: u32) -> Result<Vec<u32>, ApiError> {
        // Tokenizing takes many times the text's size in memory, so the hopeless are spared it.
        let fewest = text.len() / self.pieces.longest();
        if fewest > context as usize {
            return Err(ApiError::context_exceeded(context, format!("at least {fewest}")));
        }
        let mut tokens =
            (self.encoder.encode(text)).map_err(|error| ApiError::invalid("messages", error))?;
        if let Some(leading) = self.leading_token.filter(|bos| tokens.first() != Some(bos)) {
            tokens.insert(0, leading);
        }
        Ok(tokens)
    }

    fn check_tokens<'a>(
        &self,
        param: &str,
        tokens: impl IntoIterator<Item = &'a u32>,
    ) -> Result<(), ApiError> {
        match tokens.into_iter().find(|&&token| token >= self.vocabulary) {
            Some(token) => {
                let problem =
                    format!("{token} is not among the model's {} tokens", self.vocabulary);
                Err(ApiError::invalid(param, problem))
            }
            None => Ok(()),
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

/// In here the input is always `messages`. The client may know it by another name.
fn named(mut error: ApiError, input_param: &str) -> ApiError {
    if error.param.as_deref() == Some("messages") {
        error.message = error.message.replacen("'messages'", &format!("'{input_param}'"), 1);
        error = error.about(input_param);
    }
    error
}
