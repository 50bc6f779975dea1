//! Prompts that take no template. The client writes the control tokens here, if it wants any.

use lazaret_proto::PromptLogprobs;

use super::{Circumstances, Draft, TextModel, named};
use crate::prompt::{Author, unshielded};
use crate::wire::{at_most, within};
use crate::{ApiError, Completion, Prompt, Settings, limits};

/// The markers before the prefix, the suffix and the middle, in Qwen's and StarCoder's spelling.
const INFILL: [[&str; 3]; 2] = [
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
];
/// Mistral's, which put the suffix first so that the answer goes straight on from the prefix.
const SUFFIX_FIRST: [&str; 2] = ["[SUFFIX]", "[PREFIX]"];
/// A middle ends as a file does, which a chat model's end tokens may not cover.
const INFILL_ENDS: [&str; 4] = ["<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>"];

impl TextModel {
    pub fn tokenize(&self, text: &str, add_bos: bool) -> Result<Vec<u32>, ApiError> {
        at_most("prompt", text.len(), limits::TOKENIZED_BYTES, "bytes")?;
        let text = unshielded(text);
        match add_bos {
            true => self.encode(&text, u32::MAX).map_err(|error| named(error, "prompt")),
            false => self.encoder.encode(&text).map_err(|error| ApiError::invalid("prompt", error)),
        }
    }

    pub fn detokenize(&self, tokens: &[u32]) -> Result<String, ApiError> {
        self.check_tokens("tokens", tokens)?;
        let bytes = tokens.iter().map(|&id| self.pieces.get(id).bytes.len()).sum();
        at_most("tokens", bytes, limits::TOKENIZED_BYTES, "bytes of text")?;
        Ok(self.pieces.decode(tokens))
    }

    pub(super) fn draft_completions(
        &self,
        Completion { prompts, suffix, echo }: Completion,
        settings: &Settings,
        given: Circumstances,
    ) -> Result<Vec<Draft>, ApiError> {
        let suffixes = suffix.as_ref().map_or(0, String::len) * prompts.len();
        at_most("suffix", suffixes, limits::BODY_BYTES, "bytes in all prompts")?;
        let draft = |prompt: Prompt| {
            let tokens = match &suffix {
                Some(suffix) => self.encode(&self.infill(&prompt, suffix)?, given.context)?,
                None => self.tokens_of(&prompt, given.context)?,
            };
            let mut draft = self.draft(tokens, settings, given.context)?;
            if suffix.is_some() && !settings.ignore_eos {
                let ends = INFILL_ENDS.iter().filter_map(|end| self.encoder.control_id(end));
                draft.reading.end_tokens.extend(ends);
            }
            if echo {
                draft.reading.echo = Some((self.text_of(&prompt), draft.tokens.prompt[0]));
                draft.tokens.prompt_logprobs =
                    settings.logprobs.map(|top| PromptLogprobs { start: 1, top });
            }
            Ok(draft)
        };
        prompts.into_iter().map(draft).collect()
    }

    pub(super) fn draft_embeddings(
        &self,
        texts: Vec<Prompt>,
        dimensions: Option<u32>,
        settings: &Settings,
        given: Circumstances,
    ) -> Result<Vec<Draft>, ApiError> {
        within("dimensions", dimensions, 1..=self.embedding_length)?;
        let draft = |text: Prompt| {
            let mut tokens = self.tokens_of(&text, given.context)?;
            let is_wanted =
                |last: &u32| matches!(text, Prompt::Text(_)) && tokens.last() != Some(last);
            tokens.extend(self.appended_token.filter(is_wanted));
            let mut draft = self.draft(tokens, settings, given.context)?;
            (draft.tokens.embed, draft.reading.dimensions) = (true, dimensions);
            Ok(draft)
        };
        texts.into_iter().map(draft).collect()
    }

    fn tokens_of(&self, prompt: &Prompt, context: u32) -> Result<Vec<u32>, ApiError> {
        match prompt {
            Prompt::Text(text) => self.encode(&unshielded(text), context),
            Prompt::Tokens(tokens) => {
                self.check_tokens("messages", tokens).map(|()| tokens.clone())
            }
        }
    }

    fn text_of(&self, prompt: &Prompt) -> String {
        match prompt {
            Prompt::Text(text) => text.clone(),
            Prompt::Tokens(tokens) => self.pieces.decode(tokens),
        }
    }

    fn infill(&self, prefix: &Prompt, suffix: &str) -> Result<String, ApiError> {
        let protect = |text| self.encoder.shield().protect(text, Author::Client);
        let Prompt::Text(prefix) = prefix else {
            return Err(ApiError::invalid("suffix", "it needs the prompt as text"));
        };
        let (prefix, suffix) = (protect(prefix), protect(suffix));
        let has_all =
            |markers: &[&str]| markers.iter().all(|m| self.encoder.control_id(m).is_some());
        match (INFILL.iter().find(|markers| has_all(*markers)), SUFFIX_FIRST) {
            (Some([before, after, middle]), _) => {
                Ok(format!("{before}{prefix}{after}{suffix}{middle}"))
            }
            (None, [after, before]) if has_all(&SUFFIX_FIRST) => {
                Ok(format!("{after}{suffix}{before}{prefix}"))
            }
            _ => Err(ApiError::unsupported(
                "suffix",
                "it for a model with no fill-in-the-middle tokens",
            )),
        }
    }
}
