//! `POST /tokenize` and `POST /detokenize`, in vLLM's format.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::openai::ChatFields;
use crate::openapi::Document;
use crate::wire::{read_body, required};
use crate::{ApiError, Circumstances, Conversation, TextModel};

#[derive(Deserialize, JsonSchema)]
struct TokenizeRequest {
    #[schemars(required)]
    model: Option<String>,
    /// Without it, `messages` go through the chat template.
    prompt: Option<String>,
    /// Whether `prompt` gets a BOS, if the model wants one. True by default.
    add_special_tokens: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct DetokenizeRequest {
    #[schemars(required)]
    model: Option<String>,
    #[schemars(required)]
    tokens: Option<Vec<u32>>,
}

pub enum Text {
    Plain { prompt: String, add_bos: bool },
    Chat(Box<Conversation>),
}

#[derive(Serialize, JsonSchema)]
pub struct Tokenized {
    count: usize,
    max_model_len: u32,
    tokens: Vec<u32>,
}

#[derive(Serialize, JsonSchema)]
pub struct Detokenized {
    pub prompt: String,
}

/// The model's name, and what it is to tokenize.
pub fn read_text(body: &[u8]) -> Result<(String, Text), ApiError> {
    let wire: TokenizeRequest = read_body(body)?;
    let text = match wire.prompt {
        Some(prompt) => Text::Plain { prompt, add_bos: wire.add_special_tokens.unwrap_or(true) },
        None => Text::Chat(ChatFields::read(body)?.into()),
    };
    Ok((required("model", wire.model)?, text))
}

/// The model's name, and the tokens that it is to spell.
pub fn read_tokens(body: &[u8]) -> Result<(String, Vec<u32>), ApiError> {
    let wire: DetokenizeRequest = read_body(body)?;
    Ok((required("model", wire.model)?, required("tokens", wire.tokens)?))
}

impl Text {
    pub fn tokenize(self, model: &TextModel, given: Circumstances) -> Result<Tokenized, ApiError> {
        let tokens = match self {
            Self::Plain { prompt, add_bos } => model.tokenize(&prompt, add_bos),
            Self::Chat(chat) => model.tokenize_chat(&chat, given.unix_seconds),
        }?;
        Ok(Tokenized { count: tokens.len(), max_model_len: given.context, tokens })
    }
}

pub(crate) fn describe(document: &mut Document) {
    (document.route("post", "/tokenize", "Gives the tokens of a text or a conversation"))
        .takes::<TokenizeRequest>()
        .takes::<ChatFields>()
        .gives::<Tokenized>();
    (document.route("post", "/detokenize", "Gives the text of tokens, special ones included"))
        .takes::<DetokenizeRequest>()
        .gives::<Detokenized>();
}
