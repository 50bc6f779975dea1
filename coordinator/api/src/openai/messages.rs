//! The `messages` of a chat request.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::fields::{TextOrList, at_most, required};
use crate::error::excerpt;
use crate::{ApiError, Message, Role, ToolCall, limits};

#[derive(Deserialize)]
#[serde(expecting = "a message object")]
pub(super) struct WireMessage {
    role: Option<String>,
    content: Option<TextOrList<Part>>,
    name: Option<String>,
    reasoning_content: Option<String>,
    refusal: Option<String>,
    tool_calls: Option<Vec<WireCall>>,
    tool_call_id: Option<String>,
    audio: Option<IgnoredAny>,
    function_call: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(expecting = "a content part object")]
struct Part {
    r#type: String,
    text: Option<String>,
    refusal: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "a tool call object")]
struct WireCall {
    id: Option<String>,
    function: Function,
}

#[derive(Deserialize)]
#[serde(expecting = "a function object")]
struct Function {
    name: String,
    arguments: Option<Value>,
}

pub(super) fn read_messages(wire: Option<Vec<WireMessage>>) -> Result<Vec<Message>, ApiError> {
    let wire = required("messages", wire)?;
    if wire.is_empty() {
        return Err(ApiError::invalid("messages", "there must be at least one"));
    }
    at_most("messages", wire.len(), limits::MESSAGES, "messages")?;
    wire.into_iter().enumerate().map(|(index, message)| message.read(index)).collect()
}

impl WireMessage {
    fn read(self, index: usize) -> Result<Message, ApiError> {
        let param = |field: &str| format!("messages[{index}].{field}");
        let role = match required(&param("role"), self.role.as_deref())? {
            "system" | "developer" => Role::System,
            "user" => Role::User,
            "assistant" => Role::Assistant,
            "tool" => Role::Tool,
            other => {
                let problem = format!(
                    "{:?} is not system, developer, user, assistant or tool",
                    excerpt(other)
                );
                return Err(ApiError::invalid(&param("role"), problem));
            }
        };
        if self.audio.is_some() {
            return Err(ApiError::unsupported(&param("audio"), "audio"));
        }
        if self.function_call.is_some() {
            let what = "the older form of calls: send 'tool_calls'";
            return Err(ApiError::unsupported(&param("function_call"), what));
        }
        let content = match self.content {
            None if role == Role::Assistant => self.refusal.unwrap_or_default(),
            content => text_of(required(&param("content"), content)?, &param("content"))?,
        };
        Ok(Message {
            role,
            content,
            name: self.name,
            reasoning: self.reasoning_content,
            tool_calls: self.tool_calls.into_iter().flatten().map(WireCall::read).collect(),
            tool_call_id: self.tool_call_id,
        })
    }
}

fn text_of(content: TextOrList<Part>, param: &str) -> Result<String, ApiError> {
    let parts = match content {
        TextOrList::Text(text) => return Ok(text),
        TextOrList::List(parts) => parts,
    };
    let texts = parts.into_iter().enumerate().map(|(index, part)| {
        let param = |field: &str| format!("{param}[{index}].{field}");
        match part.r#type.as_str() {
            "text" => required(&param("text"), part.text),
            "refusal" => required(&param("refusal"), part.refusal),
            other => {
                let what = format!("{:?} parts, only text", excerpt(other));
                Err(ApiError::unsupported(&param("type"), what))
            }
        }
    });
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n"))
}

impl WireCall {
    /// Templates expect arguments as an object. Those of a call that was cut short stay a string.
    fn read(self) -> ToolCall {
        let arguments = match self.function.arguments {
            Some(Value::String(text)) if !text.is_empty() => {
                serde_json::from_str(&text).unwrap_or(Value::String(text))
            }
            Some(Value::String(_)) | None => Map::new().into(),
            Some(other) => other,
        };
        ToolCall { id: self.id, name: self.function.name, arguments }
    }
}
