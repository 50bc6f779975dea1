//! Anthropic's `system` and `messages`, whose blocks templates want as separate turns.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::signature::reasoning_in;
use crate::wire::{TextOrList, at_most, not_one_of, required, some_within, unsupported_type};
use crate::{ApiError, Message, Role, ToolCall, limits};

/// Claude Code opens its system prompt with such a line, and changes it with every request. It is
/// for Anthropic's billing, and in a prompt it would defeat the prefix cache.
const BILLING_LINE: &str = "x-anthropic-billing-header:";

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a message object")]
pub(super) struct Turn {
    #[schemars(required, extend("enum" = ["user", "assistant", "system"]))]
    role: Option<String>,
    #[schemars(required)]
    content: Option<TextOrList<InputBlock>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a content block object")]
pub(super) struct InputBlock {
    #[schemars(extend("enum" = [
        "text", "thinking", "redacted_thinking", "tool_use", "tool_result", "tool_reference",
    ]))]
    r#type: String,
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    id: Option<String>,
    name: Option<String>,
    input: Option<Value>,
    tool_use_id: Option<String>,
    content: Option<TextOrList<InputBlock>>,
    is_error: Option<bool>,
    tool_name: Option<String>,
}

pub(super) fn read_turns(
    system: Option<TextOrList<InputBlock>>,
    turns: Option<Vec<Turn>>,
) -> Result<Vec<Message>, ApiError> {
    let mut system = text_of(system, "system")?;
    if system.starts_with(BILLING_LINE) {
        system = system.split_once('\n').map_or("", |(_, rest)| rest).into();
    }
    let mut messages =
        Vec::from_iter((!system.is_empty()).then(|| Message::new(Role::System, system)));
    for (index, turn) in some_within("messages", turns, limits::MESSAGES)?.into_iter().enumerate() {
        turn.read(&format!("messages[{index}]"), &mut messages)?;
    }
    at_most("messages", messages.len(), limits::MESSAGES, "messages and tool results")?;
    Ok(messages)
}

impl Turn {
    fn read(self, turn: &str, messages: &mut Vec<Message>) -> Result<(), ApiError> {
        let role = match required(&format!("{turn}.role"), self.role.as_deref())? {
            "user" => Role::User,
            "assistant" => Role::Assistant,
            "system" => Role::System,
            other => return Err(not_one_of(&format!("{turn}.role"), other, "user or assistant")),
        };
        let mut own = Message::new(role, String::new());
        let (mut texts, before) = (Vec::new(), messages.len());
        let blocks = match required(&format!("{turn}.content"), self.content)? {
            TextOrList::Text(text) => {
                texts.push(text);
                Vec::new()
            }
            TextOrList::List(blocks) => blocks,
        };
        for (index, block) in blocks.into_iter().enumerate() {
            let place = format!("{turn}.content[{index}]");
            let param = |field: &str| format!("{place}.{field}");
            match (block.r#type.as_str(), role) {
                ("text", _) => texts.push(required(&param("text"), block.text)?),
                ("thinking", Role::Assistant) => {
                    let omitted = block.signature.as_deref().and_then(reasoning_in);
                    own.reasoning.get_or_insert_default().extend(omitted.or(block.thinking));
                }
                // Only the service that hid it can read it.
                ("redacted_thinking", Role::Assistant) => {}
                ("tool_use", Role::Assistant) => {
                    let name = required(&param("name"), block.name)?;
                    own.tool_calls.push(ToolCall::new(block.id, name, block.input));
                }
                ("tool_result", Role::User) => {
                    // Templates have no place for the flag.
                    let flag = if block.is_error == Some(true) { "Error: " } else { "" };
                    let text = flag.to_owned() + &text_of(block.content, &param("content"))?;
                    let tool_call_id = block.tool_use_id;
                    messages.push(Message { tool_call_id, ..Message::new(Role::Tool, text) });
                }
                (other, Role::Assistant) => {
                    return Err(unsupported_type(&place, other, "text, thinking and tool_use"));
                }
                (other, _) => return Err(unsupported_type(&place, other, "text and tool_result")),
            }
        }
        if !texts.is_empty() || messages.len() == before {
            Message { content: texts.join("\n"), ..own }.join(messages);
        }
        Ok(())
    }
}

fn text_of(content: Option<TextOrList<InputBlock>>, param: &str) -> Result<String, ApiError> {
    let blocks = match content {
        None => Vec::new(),
        Some(TextOrList::Text(text)) => return Ok(text),
        Some(TextOrList::List(blocks)) => blocks,
    };
    let texts = blocks.into_iter().enumerate().map(|(index, block)| match block.r#type.as_str() {
        "text" => required(&format!("{param}[{index}].text"), block.text),
        // What a search for tools has found. The model is shown every tool that the request has.
        "tool_reference" => required(&format!("{param}[{index}].tool_name"), block.tool_name)
            .map(|name| format!("The tool {name} can now be called.")),
        other => Err(unsupported_type(&format!("{param}[{index}]"), other, "text")),
    });
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n"))
}
