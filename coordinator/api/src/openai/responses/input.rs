//! The `input` of a response: a flat list of items, which templates want as turns.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tools::full_name;
use crate::openai::messages::{Part, read_role, text_of};
use crate::tools::CUSTOM_INPUT;
use crate::wire::{TextOrList, required, some_within, unsupported_type};
use crate::{ApiError, Message, Role, ToolCall, limits};

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an item object")]
pub(super) struct InputItem {
    #[schemars(extend("enum" = [
        "message", "reasoning", "function_call", "function_call_output", "custom_tool_call",
        "custom_tool_call_output",
    ]))]
    r#type: Option<String>,
    #[schemars(extend("enum" = ["system", "developer", "user", "assistant"]))]
    role: Option<String>,
    content: Option<TextOrList<Part>>,
    summary: Option<TextOrList<Part>>,
    call_id: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    arguments: Option<Value>,
    input: Option<String>,
    output: Option<TextOrList<Part>>,
}

pub(super) fn read_input(
    instructions: Option<String>,
    input: TextOrList<InputItem>,
) -> Result<Vec<Message>, ApiError> {
    let mut turns = Vec::from_iter(instructions.map(|text| Message::new(Role::System, text)));
    match input {
        TextOrList::Text(text) => turns.push(Message::new(Role::User, text)),
        TextOrList::List(items) => {
            let items = some_within("input", Some(items), limits::MESSAGES)?;
            for (index, item) in items.into_iter().enumerate() {
                item.read(&format!("input[{index}]"))?.join(&mut turns);
            }
        }
    }
    Ok(turns)
}

impl InputItem {
    fn read(self, item: &str) -> Result<Message, ApiError> {
        let param = |field: &str| format!("{item}.{field}");
        let text = |field, value| text_of(required(&param(field), value)?, &param(field));
        let assistant = Message::new(Role::Assistant, String::new());
        match self.r#type.as_deref().unwrap_or("message") {
            "message" => {
                let role = read_role(self.role.as_deref(), &param("role"))?;
                Ok(Message::new(role, text("content", self.content)?))
            }
            "reasoning" => {
                let either = [("content", self.content), ("summary", self.summary)];
                let given = either.into_iter().filter(|(_, value)| value.is_some());
                let texts = given.map(|(field, value)| text(field, value));
                let texts = texts.collect::<Result<Vec<_>, _>>()?;
                Ok(Message { reasoning: texts.into_iter().find(|t| !t.is_empty()), ..assistant })
            }
            kind @ ("function_call" | "custom_tool_call") => {
                let name =
                    full_name(self.namespace.as_deref(), &required(&param("name"), self.name)?);
                let arguments = match kind {
                    "function_call" => self.arguments,
                    _ => Some(json!({ CUSTOM_INPUT: required(&param("input"), self.input)? })),
                };
                Ok(Message {
                    tool_calls: vec![ToolCall::new(self.call_id, name, arguments)],
                    ..assistant
                })
            }
            "function_call_output" | "custom_tool_call_output" => {
                let result = Message::new(Role::Tool, text("output", self.output)?);
                Ok(Message { tool_call_id: self.call_id, ..result })
            }
            other => {
                Err(unsupported_type(item, other, "messages, reasoning, calls and their output"))
            }
        }
    }
}
