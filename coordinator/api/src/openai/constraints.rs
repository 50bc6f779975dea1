//! `tool_choice` and formats, which chat and responses spell alike but for one level of nesting.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::tools::check_schema;
use crate::wire::{at_most, not_one_of, required, unsupported_type};
use crate::{ApiError, Format, ToolChoice, Tools, limits};

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a type")]
#[schemars(rename = "ResponseFormat")]
pub(super) struct WireFormat {
    #[schemars(extend("enum" = ["text", "json_object", "json_schema"]))]
    r#type: String,
    /// Where chat has the schema.
    json_schema: Option<NamedSchema>,
    /// Where responses have it.
    schema: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a schema")]
#[schemars(inline)]
struct NamedSchema {
    schema: Option<Value>,
}

impl WireFormat {
    pub fn read(self, param: &'static str) -> Result<Option<Format>, ApiError> {
        let given = self.json_schema.and_then(|named| named.schema).or(self.schema);
        let schema = match self.r#type.as_str() {
            "text" => return Ok(None),
            "json_object" => given.unwrap_or_else(|| json!({ "type": "object" })),
            "json_schema" => given.ok_or_else(|| ApiError::invalid(param, "it has no schema"))?,
            other => {
                let known = "text, json_object or json_schema";
                return Err(not_one_of(&format!("{param}.type"), other, known));
            }
        };
        check_schema(&schema, param)?;
        Ok(Some(Format { schema, param }))
    }
}

pub(super) fn choose(tools: Tools, wire: Option<Value>) -> Result<Tools, ApiError> {
    let wire = match wire {
        None => return Ok(tools),
        Some(Value::String(word)) => return tools.choose(mode(&word)?, None),
        Some(wire) => wire,
    };
    match required("tool_choice.type", wire["type"].as_str())? {
        "function" | "custom" => tools.force(name(&wire)?),
        "allowed_tools" => {
            let wire = wire.get("allowed_tools").unwrap_or(&wire);
            let listed = required("tool_choice.tools", wire["tools"].as_array())?;
            at_most("tool_choice.tools", listed.len(), limits::TOOLS, "tools")?;
            let allowed = listed.iter().map(name).collect::<Result<_, _>>()?;
            tools.choose(mode(wire["mode"].as_str().unwrap_or("auto"))?, Some(allowed))
        }
        other => Err(unsupported_type("tool_choice", other, "function, custom and allowed_tools")),
    }
}

fn mode(word: &str) -> Result<ToolChoice, ApiError> {
    match word {
        "auto" => Ok(ToolChoice::Auto),
        "none" => Ok(ToolChoice::None),
        "required" => Ok(ToolChoice::Required),
        other => Err(not_one_of("tool_choice", other, "auto, none or required")),
    }
}

fn name(tool: &Value) -> Result<String, ApiError> {
    let name = tool["function"]["name"].as_str().or(tool["name"].as_str());
    name.map(Into::into).ok_or_else(|| ApiError::invalid("tool_choice", "it must name a tool"))
}
