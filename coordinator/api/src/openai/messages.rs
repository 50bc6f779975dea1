//! The `messages` of a chat request.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::wire::{TextOrList, not_one_of, required, some_within, unsupported_type};
use crate::{ApiError, Message, Role, ToolCall, limits};

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a message object")]
#[schemars(rename = "ChatMessage")]
pub(super) struct WireMessage {
    #[schemars(required, extend("enum" = ["system", "developer", "user", "assistant", "tool"]))]
    role: Option<String>,
    content: Option<TextOrList<Part>>,
    name: Option<String>,
    reasoning_content: Option<String>,
    /// Another name for `reasoning_content`.
    reasoning: Option<Value>,
    refusal: Option<String>,
    tool_calls: Option<Vec<WireCall>>,
    tool_call_id: Option<String>,
    #[schemars(skip)]
    audio: Option<IgnoredAny>,
    #[schemars(skip)]
    function_call: Option<IgnoredAny>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a content part object")]
#[schemars(rename = "TextPart")]
pub(super) struct Part {
    #[schemars(extend("enum" = ["text", "input_text", "output_text", "refusal"]))]
    r#type: String,
    text: Option<String>,
    refusal: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a tool call object")]
#[schemars(rename = "EarlierCall")]
struct WireCall {
    id: Option<String>,
    function: Function,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a function object")]
#[schemars(inline)]
struct Function {
    name: String,
    arguments: Option<Value>,
}

pub(super) fn read_messages(wire: Option<Vec<WireMessage>>) -> Result<Vec<Message>, ApiError> {
    let wire = some_within("messages", wire, limits::MESSAGES)?;
    wire.into_iter().enumerate().map(|(index, message)| message.read(index)).collect()
}

impl WireMessage {
    fn read(self, index: usize) -> Result<Message, ApiError> {
        let param = |field: &str| format!("messages[{index}].{field}");
        let role = read_role(self.role.as_deref(), &param("role"))?;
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
            reasoning: (self.reasoning_content).or_else(|| Some(self.reasoning?.as_str()?.into())),
            tool_calls: self.tool_calls.into_iter().flatten().map(WireCall::read).collect(),
            tool_call_id: self.tool_call_id,
        })
    }
}

pub(super) fn read_role(role: Option<&str>, param: &str) -> Result<Role, ApiError> {
    match required(param, role)? {
        "system" | "developer" => Ok(Role::System),
        "user" => Ok(Role::User),
        "assistant" => Ok(Role::Assistant),
        "tool" => Ok(Role::Tool),
        other => Err(not_one_of(param, other, "system, developer, user, assistant or tool")),
    }
}

pub(super) fn text_of(content: TextOrList<Part>, param: &str) -> Result<String, ApiError> {
    let parts = match content {
        TextOrList::Text(text) => return Ok(text),
        TextOrList::List(parts) => parts,
    };
    let texts = parts.into_iter().enumerate().map(|(index, part)| {
        let param = format!("{param}[{index}]");
        match part.r#type.as_str() {
            "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" => {
                required(&format!("{param}.text"), part.text)
            }
            "refusal" => required(&format!("{param}.refusal"), part.refusal),
            other => Err(unsupported_type(&param, other, "text")),
        }
    });
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n"))
}

impl WireCall {
    fn read(self) -> ToolCall {
        ToolCall::new(self.id, self.function.name, self.function.arguments)
    }
}
