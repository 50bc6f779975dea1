//! A folder's tokenizer: `tokenizer.json`, or else SentencePiece's `tokenizer.model`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::error::require;
use crate::settings::Settings;
use crate::tokenizer::{Prefix, added_token, read_model, sentencepiece};
use crate::{ModelError, Problem};

pub(super) struct Tokenizer {
    pub json: Settings,
    pub added: BTreeMap<u32, Added>,
    pub is_sentencepiece_model: bool,
}

#[derive(Deserialize)]
pub(super) struct Added {
    #[serde(default)]
    id: u32,
    pub content: String,
    #[serde(default)]
    pub special: bool,
    #[serde(flatten)]
    options: serde_json::Map<String, Value>,
}

/// What `tokenizer_config.json` adds to the tokenizer.
pub(super) struct Extras {
    added: BTreeMap<u32, Added>,
    add_prefix_space: Option<bool>,
    legacy: bool,
}

impl Extras {
    pub fn read(config: &Settings) -> Result<Self, Problem> {
        Ok(Self {
            added: config.or("added_tokens_decoder", BTreeMap::new())?,
            add_prefix_space: config.optional("add_prefix_space")?,
            legacy: config.or("legacy", false)?,
        })
    }
}

impl Tokenizer {
    pub fn open(folder: &Path, extras: Extras, vocab: usize) -> Result<Self, ModelError> {
        if let Some(file) = super::optional(folder, "tokenizer.json")? {
            let json = Settings::parse(&file.bytes);
            return json
                .and_then(|json| Self::new(json, extras, vocab))
                .map_err(|p| p.at(&file.path));
        }
        let missing = Problem::Missing { what: "file", name: "tokenizer.json".into() };
        let file = super::optional(folder, "tokenizer.model")?.ok_or_else(|| missing.at(folder))?;
        let convert = || {
            let (pieces, has_prefix) = read_model(&file.bytes)?;
            let prefix = match (extras.add_prefix_space.unwrap_or(has_prefix), extras.legacy) {
                (false, _) => Prefix::Never,
                (true, false) => Prefix::First,
                (true, true) => Prefix::Always,
            };
            let mut json = Settings::default();
            if let Value::Object(map) = sentencepiece(&pieces, prefix)? {
                json.0 = map;
            }
            Ok(Self { is_sentencepiece_model: true, ..Self::new(json, extras, vocab)? })
        };
        convert().map_err(|problem: Problem| problem.at(&file.path))
    }

    fn new(mut json: Settings, extras: Extras, vocab: usize) -> Result<Self, Problem> {
        let model = json.value("model").unwrap_or(&Value::Null);
        let kind = model["type"].as_str().unwrap_or("BPE");
        if kind != "BPE" {
            return Err(Problem::unsupported("tokenizer model", kind, ["BPE"]));
        }
        let missing = Problem::Missing { what: "setting", name: "model.vocab".into() };
        for (text, id) in model["vocab"].as_object().ok_or(missing)? {
            let fits = id.as_u64().is_some_and(|id| id < vocab as u64);
            require!(fits, "its token {text:?} is number {id}, and the model has {vocab}");
        }

        let listed: Vec<Added> = json.or("added_tokens", Vec::new())?;
        let mut added = extras.added;
        added.extend(listed.into_iter().map(|token| (token.id, token)));
        // Fine-tunes often add a padding token that has no embedding. Its text stays text.
        added.retain(|&id, _| (id as usize) < vocab);
        let entry = |(&id, token): (&u32, &Added)| {
            let mut entry = added_token(id as usize, &token.content, token.special);
            token.options.iter().for_each(|(key, value)| entry[key] = value.clone());
            entry
        };
        json.0.insert("added_tokens".into(), added.iter().map(entry).collect());
        // Training leaves these behind, and they would cut a prompt short without a word.
        json.0.insert("truncation".into(), Value::Null);
        json.0.insert("padding".into(), Value::Null);
        Ok(Self { json, added, is_sentencepiece_model: false })
    }

    pub fn id(&self, text: &str) -> Option<u32> {
        let added = self.added.iter().find(|(_, token)| token.content == text).map(|(&id, _)| id);
        added.or_else(|| self.json.value("model")?["vocab"][text].as_u64()?.try_into().ok())
    }

    /// The token that the post-processor puts in front of every text.
    pub fn leading_token(&self) -> Option<&str> {
        self.token_around_text(<[Value]>::first)
    }

    /// The token that it puts after every text.
    pub fn trailing_token(&self) -> Option<&str> {
        self.token_around_text(<[Value]>::last)
    }

    fn token_around_text(&self, end: fn(&[Value]) -> Option<&Value>) -> Option<&str> {
        let processor = self.json.value("post_processor")?;
        let steps = processor["processors"].as_array().into_iter().flatten();
        steps
            .chain([processor])
            .find_map(|step| end(step["single"].as_array()?)?["SpecialToken"]["id"].as_str())
    }
}
