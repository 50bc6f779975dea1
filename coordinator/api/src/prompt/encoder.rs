//! Turns a rendered template into tokens.

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;
use tokenizers::{
    AddedToken, Model, OffsetReferential, OffsetType, PreTokenizer, PreTokenizerWrapper, Tokenizer,
};

use super::shield::{Shield, restore};
use crate::CardError;

pub(crate) struct Encoder {
    /// Set to pass over control tokens, which `finder` has taken out by then.
    tokenizer: Tokenizer,
    /// For text after a control token, where SentencePiece's opening space may not belong.
    later_pre_tokenizer: Option<PreTokenizerWrapper>,
    /// In order of id, which is also the order of `finder`'s patterns.
    controls: Vec<(u32, AddedToken)>,
    finder: AhoCorasick,
    shield: Shield,
}

impl Encoder {
    pub fn new(tokenizer: Tokenizer) -> Result<Self, CardError> {
        Self::build(tokenizer).map_err(|error| CardError(error.to_string()))
    }

    fn build(mut tokenizer: Tokenizer) -> tokenizers::Result<Self> {
        let mut controls: Vec<_> = tokenizer.get_added_tokens_decoder().into_iter().collect();
        controls.retain(|(_, token)| is_control(token));
        controls.sort_unstable_by_key(|&(id, _)| id);
        let texts: Vec<_> = controls.iter().map(|(_, t)| (t.content.as_str(), t.special)).collect();
        let shield = Shield::new(&texts)?;
        let finder = (AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest))
            .build(texts.iter().map(|&(text, _)| text))?;

        tokenizer.add_tokens(controls.iter().map(|(_, token)| token.clone().special(true)))?;
        tokenizer.set_encode_special_tokens(true);
        let mut later = serde_json::to_value(tokenizer.get_pre_tokenizer())?;
        drop_opening_space(&mut later);
        let later_pre_tokenizer = serde_json::from_str(&later.to_string())?;
        Ok(Self { tokenizer, later_pre_tokenizer, controls, finder, shield })
    }

    pub fn shield(&self) -> &Shield {
        &self.shield
    }

    pub fn control_id(&self, text: &str) -> Option<u32> {
        let whole = self.finder.find(text).filter(|found| found.len() == text.len())?;
        Some(self.controls[whole.pattern()].0)
    }

    /// Gives what `tokenizers` would, except that shielded text makes no control token.
    pub fn encode(&self, rendered: &str) -> tokenizers::Result<Vec<u32>> {
        let mut tokens = Vec::new();
        let mut rest_from = 0;
        let mut eats_space = false;
        for found in self.finder.find_iter(rendered).map(Some).chain([None]) {
            let control = found.map(|found| &self.controls[found.pattern()]);
            let text = restore(&rendered[rest_from..found.map_or(rendered.len(), |f| f.start())]);
            let text = if eats_space { text.trim_start() } else { &text };
            let text = if control.is_some_and(|(_, t)| t.lstrip) { text.trim_end() } else { text };
            self.encode_text(text, &mut tokens)?;
            if let (Some(found), Some((id, token))) = (found, control) {
                tokens.push(*id);
                (rest_from, eats_space) = (found.end(), token.rstrip);
            }
        }
        Ok(tokens)
    }

    fn encode_text(&self, text: &str, tokens: &mut Vec<u32>) -> tokenizers::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let (tokenizer, model) = (&self.tokenizer, self.tokenizer.get_model());
        let mut words = (tokenizer.get_added_vocabulary())
            .extract_and_normalize(tokenizer.get_normalizer(), text);
        let pre_tokenizer = match tokens.is_empty() {
            true => tokenizer.get_pre_tokenizer(),
            false => self.later_pre_tokenizer.as_ref(),
        };
        if let Some(pre_tokenizer) = pre_tokenizer {
            pre_tokenizer.pre_tokenize(&mut words)?;
        }
        words.tokenize(|word| model.tokenize(word.get()))?;
        let words = words.get_splits(OffsetReferential::Normalized, OffsetType::None);
        for token in words.into_iter().filter_map(|(_, _, tokens)| tokens.as_ref()).flatten() {
            if self.controls.binary_search_by_key(&token.id, |&(id, _)| id).is_err() {
                tokens.push(token.id);
                continue;
            }
            // Some vocabularies can reach a control token by their ordinary merges.
            for character in token.value.chars() {
                tokens.extend(model.tokenize(&character.to_string())?.iter().map(|part| part.id));
            }
        }
        Ok(())
    }
}

/// Markers such as `<think>` and `[TOOL_CALLS]` steer a model even where they are not called
/// special. Other added tokens, such as runs of spaces, are ordinary text.
fn is_control(token: &AddedToken) -> bool {
    let mut characters = token.content.chars();
    match (characters.next(), characters.next_back()) {
        (Some('<'), Some('>')) | (Some('['), Some(']')) => true,
        (_, last) => token.special && last.is_some(),
    }
}

fn drop_opening_space(pre_tokenizer: &mut Value) {
    if pre_tokenizer["prepend_scheme"] == "first" {
        pre_tokenizer["prepend_scheme"] = "never".into();
    }
    let steps = pre_tokenizer.get_mut("pretokenizers").and_then(Value::as_array_mut);
    steps.into_iter().flatten().for_each(drop_opening_space);
}
