//! The inner request, which every dialect translates to.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::Tools;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub model: String,
    pub input: Input,
    /// What the dialect calls the input, for errors to name.
    pub input_param: &'static str,
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Chat(Conversation),
    Completion(Completion),
    Embeddings { texts: Vec<Prompt>, dimensions: Option<u32> },
}

/// Prompts that go to the model with no template.
#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    pub prompts: Vec<Prompt>,
    /// The text that is to follow the answer.
    pub suffix: Option<String>,
    pub echo: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
}

/// A JSON schema that the answer must match.
#[derive(Clone, Debug, PartialEq)]
pub struct Format {
    pub schema: Value,
    /// What the dialect calls it, for errors to name.
    pub param: &'static str,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    pub messages: Vec<Message>,
    /// More variables for the template, such as `enable_thinking`.
    pub template_variables: Map<String, Value>,
    pub tools: Tools,
    pub format: Option<Format>,
    /// The most tokens between the tags around the reasoning.
    pub reasoning_budget: Option<u32>,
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

    /// With each later system message made part of the client's turn. `None` if there is none.
    pub(crate) fn with_one_system_message(&self) -> Option<Self> {
        self.messages.iter().skip(1).find(|message| message.role == Role::System)?;
        let mut folded = self.clone();
        let mut is_after_system = false;
        for message in std::mem::take(&mut folded.messages) {
            let is_system = message.role == Role::System;
            match folded.messages.last_mut() {
                Some(last) if is_system && last.role != Role::Assistant => {
                    last.content.extend(["\n\n", &message.content]);
                }
                Some(_) if is_system => {
                    folded.messages.push(Message { role: Role::User, ..message })
                }
                _ if is_after_system => message.join(&mut folded.messages),
                _ => folded.messages.push(message),
            }
            is_after_system = is_system;
        }
        Some(folded)
    }

    /// Templates that think at all mostly know only `enable_thinking`.
    pub(crate) fn set_effort(&mut self, effort: Option<String>) {
        let Some(effort) = effort else { return };
        self.template_variables.entry("enable_thinking").or_insert((effort != "none").into());
        self.template_variables.entry("reasoning_effort").or_insert(effort.into());
    }
}

impl Message {
    pub(crate) fn new(role: Role, content: String) -> Self {
        let tool_calls = Vec::new();
        Self { role, content, name: None, reasoning: None, tool_calls, tool_call_id: None }
    }

    /// Adds to the last turn if that is from the same side: many templates insist on taking turns.
    pub(crate) fn join(self, turns: &mut Vec<Self>) {
        let is_same_side = |last: &&mut Self| last.role == self.role && self.role != Role::Tool;
        let Some(last) = turns.last_mut().filter(is_same_side) else { return turns.push(self) };
        let gap = if last.content.is_empty() || self.content.is_empty() { "" } else { "\n\n" };
        last.content.extend([gap, &self.content]);
        last.tool_calls.extend(self.tool_calls);
        if let Some(more) = self.reasoning {
            last.reasoning.get_or_insert_default().push_str(&more);
        }
    }
}

impl ToolCall {
    /// Templates expect arguments as an object. Those of a call that was cut short stay a string.
    pub(crate) fn new(id: Option<String>, name: String, arguments: Option<Value>) -> Self {
        let arguments = match arguments {
            Some(Value::String(text)) if !text.is_empty() => {
                serde_json::from_str(&text).unwrap_or(Value::String(text))
            }
            Some(Value::String(_)) | None => Map::new().into(),
            Some(other) => other,
        };
        Self { id, name, arguments }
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
