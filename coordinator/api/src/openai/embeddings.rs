//! `POST /v1/embeddings`.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::completions::{PromptItem, read_prompts};
use crate::openapi::Document;
use crate::wire::{SamplingFields, TextOrList, json_bytes, not_one_of, read_body, required};
use crate::{ApiError, Event, Header, Input, Reply, Request, Settings};

#[derive(Deserialize, JsonSchema)]
struct EmbeddingsRequest {
    #[schemars(required)]
    model: Option<String>,
    #[schemars(required)]
    input: Option<TextOrList<PromptItem>>,
    #[schemars(range(min = 1))]
    dimensions: Option<u32>,
    #[schemars(extend("enum" = ["float", "base64"]))]
    encoding_format: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EmbeddingsReply {
    base64: bool,
}

#[derive(Serialize, JsonSchema)]
struct Embeddings<'a> {
    object: &'static str,
    model: &'a str,
    data: Vec<Embedding<'a>>,
    usage: EmbeddingsUsage,
}

#[derive(Serialize, JsonSchema)]
struct Embedding<'a> {
    object: &'static str,
    index: u32,
    embedding: Vector<'a>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Vector<'a> {
    Floats(&'a [f32]),
    /// Of little-endian 32-bit floats.
    Base64(String),
}

#[derive(Serialize, JsonSchema)]
struct EmbeddingsUsage {
    prompt_tokens: u32,
    total_tokens: u32,
}

pub fn read_embeddings(body: &[u8]) -> Result<(Request, EmbeddingsReply), ApiError> {
    let wire: EmbeddingsRequest = read_body(body)?;
    let base64 = match wire.encoding_format.as_deref() {
        None | Some("float") => false,
        Some("base64") => true,
        Some(other) => return Err(not_one_of("encoding_format", other, "float or base64")),
    };
    let texts = read_prompts("input", wire.input)?;
    let cache_salt = SamplingFields::read(body)?.cache_salt;
    let request = Request {
        model: required("model", wire.model)?,
        input: Input::Embeddings { texts, dimensions: wire.dimensions },
        input_param: "input",
        settings: Settings { max_tokens: Some(0), cache_salt, ..Settings::default() },
    };
    Ok((request, EmbeddingsReply { base64 }))
}

pub(super) fn describe(document: &mut Document) {
    (document.route("post", "/v1/embeddings", "Gives each text's vector, of length 1"))
        .takes::<EmbeddingsRequest>()
        .gives::<Embeddings>();
}

impl Reply for EmbeddingsReply {
    fn whole(self, header: &Header, events: &[Event]) -> Vec<u8> {
        let vectors = events.iter().filter_map(|event| {
            let Event::Embedding { choice, vector } = event else { return None };
            let bytes = || vector.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<_>>();
            let embedding = match self.base64 {
                true => Vector::Base64(BASE64_STANDARD.encode(bytes())),
                false => Vector::Floats(vector),
            };
            Some(Embedding { object: "embedding", index: *choice, embedding })
        });
        let mut data: Vec<_> = vectors.collect();
        data.sort_by_key(|embedding| embedding.index);
        let tokens = header.prompt_tokens;
        let usage = EmbeddingsUsage { prompt_tokens: tokens, total_tokens: tokens };
        json_bytes(&Embeddings { object: "list", model: &header.model, data, usage })
    }
}
