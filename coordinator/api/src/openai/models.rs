//! `GET /v1/models`. Anthropic's clients ask the same path, so an entry has their fields too.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct ModelList {
    object: &'static str,
    data: Vec<ModelEntry>,
    has_more: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ModelEntry {
    id: String,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
    /// The largest context among the model's nodes.
    context_length: u32,
    /// The same, where clients of vLLM look for it.
    max_model_len: u32,
    /// The same, where clients of Anthropic look for it.
    max_input_tokens: u32,
    r#type: &'static str,
    display_name: String,
    created_at: String,
}

impl ModelEntry {
    pub fn new(name: &str, context: u32, unix_seconds: u64) -> Self {
        let time = Timestamp::from_second(unix_seconds.cast_signed()).unwrap_or_default();
        Self {
            id: name.into(),
            object: "model",
            created: unix_seconds,
            owned_by: "lazaret",
            context_length: context,
            max_model_len: context,
            max_input_tokens: context,
            r#type: "model",
            display_name: name.into(),
            created_at: time.to_string(),
        }
    }
}

impl FromIterator<ModelEntry> for ModelList {
    fn from_iter<T: IntoIterator<Item = ModelEntry>>(entries: T) -> Self {
        Self { object: "list", data: entries.into_iter().collect(), has_more: false }
    }
}
