//! The inner request, which every dialect translates to.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub model: String,
    pub conversation: Conversation,
    pub settings: Settings,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    pub messages: Vec<Message>,
    /// More variables for the template, such as `enable_thinking`.
    pub template_variables: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub role: Role,
    pub content: String,
    pub name: Option<String>,
    pub reasoning: Option<String>,
    pub tool_calls: Vec<ToolCall>,
    pub tool_call_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: Option<String>,
    pub name: String,
    pub arguments: Value,
}

/// Each is in range: a dialect checks that, because only it knows what the client called them.
/// One that is `None` takes the model's own default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub temperature: Option<f32>,
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub logit_bias: BTreeMap<u32, f32>,
    pub seed: Option<u64>,
    pub choices: Option<u32>,
    /// Whether to report log-probabilities, and of how many likely tokens beside the one drawn.
    pub logprobs: Option<u32>,
    pub stop: Vec<String>,
    pub max_tokens: Option<u32>,
    pub ignore_eos: bool,
    pub cache_salt: Vec<u8>,
}

impl Conversation {
    /// Whether the answer goes on from a last message that the assistant left open.
    pub fn is_continued(&self) -> bool {
        let open = |last: &Message| last.role == Role::Assistant && last.tool_calls.is_empty();
        self.messages.last().is_some_and(open)
    }
}

impl Role {
    /// As chat templates know it.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}
