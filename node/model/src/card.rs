//! What a coordinator needs to turn text into this model's tokens and back.

use serde::{Deserialize, Serialize};

/// Control tokens that end a turn or a document in the families that are supported. Files often
/// list only one of those that their model writes.
const END_MARKERS: [&str; 7] = [
    "<|im_end|>",
    "<|endoftext|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|end|>",
    "</s>",
];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Card {
    /// The text of a `tokenizer.json`. It never truncates or pads, and BOS is left to `add_bos`.
    pub tokenizer_json: String,
    pub chat_template: Option<String>,
    /// The template for requests with tools, where the model has a separate one.
    pub tool_chat_template: Option<String>,
    pub bos_token: Option<String>,
    pub eos_token: Option<String>,
    /// Whether a prompt starts with `bos_token` even if its text does not.
    pub add_bos: bool,
    /// Each ends an answer. In ascending order.
    pub end_tokens: Vec<u32>,
    pub sampling: SamplingDefaults,
    pub embedding_length: usize,
    /// The token that the tokenizer puts after a text. An embedding is the state at that token.
    pub appended_token: Option<u32>,
    /// It was made for embeddings, and what it would generate means nothing.
    pub embeddings_only: bool,
}

/// What the model's makers recommend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SamplingDefaults {
    pub temperature: Option<f32>,
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
}

impl SamplingDefaults {
    /// Drops values that no request could ask for, such as the -1 that stands for no top-k.
    pub(crate) fn new(
        top_k: Option<i64>,
        [temperature, top_p, min_p, repetition_penalty]: [Option<f32>; 4],
    ) -> Self {
        Self {
            temperature: temperature.filter(|t| t.is_finite() && *t >= 0.0),
            top_k: top_k.and_then(|k| k.try_into().ok()),
            top_p: top_p.filter(|&p| p > 0.0 && p <= 1.0),
            min_p: min_p.filter(|p| (0.0..=1.0).contains(p)),
            repetition_penalty: repetition_penalty.filter(|p| p.is_finite() && *p > 0.0),
        }
    }
}

/// The end tokens that the file states, and any control token that is a well-known end marker.
pub(crate) fn end_tokens<'a>(
    stated: impl IntoIterator<Item = u32>,
    control: impl Iterator<Item = (u32, &'a str)>,
    vocab: usize,
) -> Vec<u32> {
    let markers = control.filter(|(_, text)| END_MARKERS.contains(text)).map(|(id, _)| id);
    let mut ids: Vec<u32> = markers.chain(stated).filter(|&id| (id as usize) < vocab).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

impl std::fmt::Debug for Card {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The tokenizer is megabytes of text.
        f.debug_struct("Card").field("end_tokens", &self.end_tokens).finish_non_exhaustive()
    }
}
