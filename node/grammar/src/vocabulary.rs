//! A tokenizer as grammars see it: a trie of the bytes that each token stands for.

use std::sync::Arc;

use anyhow::{Context, ensure};
use lazaret_backend::TokenId;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{ParserFactory, token_bytes_from_tokenizer_json};
use serde_json::{Value, json};

use crate::{GrammarError, contained};

/// What a [`Vocabulary`] is built from.
#[derive(Clone, Default)]
pub struct Tokenizer {
    /// The text of a `tokenizer.json`.
    pub json: String,
    /// Allowed wherever the grammar is matched.
    pub end_tokens: Vec<TokenId>,
    /// The number of logits. Those past the tokenizer's last token are never allowed.
    pub vocab: usize,
}

impl Tokenizer {
    /// The bytes of each token. A tag, such as `<think>` or an end token, has none.
    pub fn spellings(&self) -> Result<Vec<Vec<u8>>, GrammarError> {
        let mut words = contained(|| words(&self.json))?;
        words.resize(self.vocab, Vec::new());
        let is_tag = |word: &[u8]| matches!(word, [TokTrie::SPECIAL_TOKEN_MARKER, _, ..]);
        words.iter_mut().filter(|word| is_tag(word)).for_each(Vec::clear);
        Ok(words)
    }
}

pub struct Vocabulary {
    pub(crate) factory: ParserFactory,
    pub(crate) size: usize,
}

impl Vocabulary {
    pub fn new(tokenizer: &Tokenizer) -> Result<Self, GrammarError> {
        contained(|| {
            let ends: Vec<u32> = tokenizer.end_tokens.iter().map(|token| token.0).collect();
            let first_end = *ends.first().context("the model has no token that ends an answer")?;
            let mut words = words(&tokenizer.json).context("the model's tokenizer")?;
            words.resize(tokenizer.vocab, Vec::new());
            // An end token that passed for text would end the answer in the middle of a string.
            for &end in &ends {
                let word = words.get_mut(end as usize).context("an end token is out of range")?;
                if word.first() != Some(&TokTrie::SPECIAL_TOKEN_MARKER) {
                    *word = [&[TokTrie::SPECIAL_TOKEN_MARKER][..], b"<end>"].concat();
                }
            }
            let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, first_end), &words);
            // With no real tokenizer, llguidance never forces a token: a mask then depends on the
            // answer's bytes alone, and so comes out the same when the answer is replayed.
            let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie.with_eos_tokens(&ends)));
            let mut factory = ParserFactory::new_simple(&tokens)?;
            // Its logs and its longer errors quote the answer.
            factory.quiet().limits_mut().verbose_errors = false;
            Ok(Self { factory, size: tokenizer.vocab })
        })
    }
}

fn words(tokenizer: &str) -> anyhow::Result<Vec<Vec<u8>>> {
    let mut tokenizer: Value = serde_json::from_str(tokenizer)?;
    ensure!(tokenizer.is_object(), "it is not a JSON object");
    // llguidance knows each of the two spellings by one decoder only.
    tokenizer["decoder"] = match has_step(&tokenizer["decoder"], "ByteLevel") {
        true => json!({ "type": "ByteLevel" }),
        false => json!({ "type": "Sequence", "decoders": [
            { "type": "Replace", "pattern": { "String": "▁" }, "content": " " },
            { "type": "ByteFallback" },
        ] }),
    };
    // Tags such as `</think>` steer the coordinator's parsers, though few are marked as special.
    let added = tokenizer["added_tokens"].as_array().into_iter().flatten().map(|token| {
        let is_tag = token["content"].as_str().is_some_and(|text| !text.trim().is_empty());
        json!({ "id": token["id"], "content": token["content"], "special": is_tag })
    });
    tokenizer["added_tokens"] = added.collect();
    token_bytes_from_tokenizer_json(&tokenizer)
}

fn has_step(decoder: &Value, kind: &str) -> bool {
    let steps = decoder["decoders"].as_array();
    decoder["type"] == kind || steps.is_some_and(|all| all.iter().any(|step| has_step(step, kind)))
}
