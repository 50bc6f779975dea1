//! Models know only functions. A custom tool becomes a function of one string, and a tool in a
//! namespace takes the namespace into its name.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::tools::CUSTOM_INPUT;
use crate::wire::{at_most, not_one_of, required, unsupported_type};
use crate::{ApiError, InputGrammar, Tool, limits};

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a tool object")]
pub(super) struct ResponsesTool {
    #[schemars(extend("enum" = ["function", "custom", "namespace"]))]
    r#type: String,
    name: Option<String>,
    description: Option<String>,
    parameters: Option<Value>,
    strict: Option<bool>,
    /// Of a custom tool.
    format: Option<InputFormat>,
    /// Of a namespace.
    tools: Option<Vec<ResponsesTool>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(expecting = "an object with a type")]
struct InputFormat {
    #[schemars(extend("enum" = ["text", "grammar"]))]
    r#type: Option<String>,
    #[schemars(extend("enum" = ["lark", "regex"]))]
    syntax: Option<String>,
    definition: Option<String>,
}

/// What each function was to the client, by the name that the model knows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Origins(BTreeMap<String, Origin>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    pub name: String,
    pub namespace: Option<String>,
    pub is_custom: bool,
}

pub(super) fn full_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.into(), |namespace| format!("{namespace}.{name}"))
}

impl Origins {
    pub fn read(wire: Vec<ResponsesTool>) -> Result<(Vec<Tool>, Self), ApiError> {
        let all = wire.iter().flat_map(|tool| tool.tools.iter().flatten().chain([tool]));
        let bytes = all.filter_map(|tool| Some(tool.format.as_ref()?.definition.as_ref()?.len()));
        at_most("tools", bytes.sum(), limits::INPUT_GRAMMAR_BYTES, "bytes of grammars")?;
        let (mut tools, mut origins) = (Vec::new(), Self::default());
        for (index, tool) in wire.into_iter().enumerate() {
            let param = format!("tools[{index}]");
            if tool.r#type != "namespace" {
                tools.push(origins.add(tool, None, &param)?);
                continue;
            }
            let namespace = required(&format!("{param}.name"), tool.name)?;
            at_most(&format!("{param}.name"), namespace.len(), limits::TOOL_NAME_BYTES, "bytes")?;
            for (index, tool) in tool.tools.into_iter().flatten().enumerate() {
                tools.push(origins.add(
                    tool,
                    Some(&namespace),
                    &format!("{param}.tools[{index}]"),
                )?);
            }
        }
        Ok((tools, origins))
    }

    /// A model may call a function that it was never offered.
    pub fn of(&self, name: &str) -> Origin {
        let unknown = || Origin { name: name.into(), namespace: None, is_custom: false };
        self.0.get(name).cloned().unwrap_or_else(unknown)
    }

    fn add(
        &mut self,
        wire: ResponsesTool,
        namespace: Option<&str>,
        param: &str,
    ) -> Result<Tool, ApiError> {
        let is_custom = match wire.r#type.as_str() {
            "function" => false,
            "custom" => true,
            other => return Err(unsupported_type(param, other, "function, custom and namespace")),
        };
        let name = required(&format!("{param}.name"), wire.name)?;
        let format = wire.format.unwrap_or_default();
        let (schema, input) = match is_custom {
            true => (Some(format.schema()), format.grammar(&format!("{param}.format"))?),
            false => (wire.parameters, None),
        };
        let function = Tool::function(&full_name(namespace, &name), wire.description, schema);
        let tool = Tool::new(function, wire.strict == Some(true), param, "parameters")?;
        let origin = Origin { name, namespace: namespace.map(Into::into), is_custom };
        self.0.insert(tool.name.clone(), origin);
        Ok(Tool { input, ..tool })
    }
}

impl InputFormat {
    /// The function's parameters, as the model is shown them.
    fn schema(&self) -> Value {
        let mut input = json!({ "type": "string" });
        if let Some(grammar) = &self.definition {
            input["description"] = format!("Text that matches this grammar:\n{grammar}").into();
        }
        json!({ "type": "object", "properties": { CUSTOM_INPUT: input }, "required": [CUSTOM_INPUT] })
    }

    fn grammar(&self, param: &str) -> Result<Option<InputGrammar>, ApiError> {
        let field = |name: &str| format!("{param}.{name}");
        match (self.r#type.as_deref(), &self.definition) {
            (Some("text"), _) | (None, None) => return Ok(None),
            (Some("grammar") | None, _) => {}
            (Some(other), _) => return Err(not_one_of(&field("type"), other, "text or grammar")),
        }
        let definition = required(&field("definition"), self.definition.as_deref())?;
        let grammar = match self.syntax.as_deref() {
            Some("lark") | None => InputGrammar::from_lark(definition),
            Some("regex") => InputGrammar::from_regex(definition),
            Some(other) => return Err(not_one_of(&field("syntax"), other, "lark or regex")),
        };
        grammar.map(Some).map_err(|problem| ApiError::invalid(&field("definition"), problem))
    }
}
