//! Models know only functions. A custom tool becomes a function of one string, and a tool in a
//! namespace takes the namespace into its name.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::wire::{at_most, required, unsupported_type};
use crate::{ApiError, Tool, limits};

/// The one parameter of a custom tool.
pub(super) const CUSTOM_INPUT: &str = "input";

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a tool object")]
pub(super) struct ResponsesTool {
    #[schemars(extend("enum" = ["function", "custom", "namespace"]))]
    r#type: String,
    name: Option<String>,
    description: Option<String>,
    parameters: Option<Value>,
    strict: Option<bool>,
    /// Of a custom tool. Its `definition` is shown to the model, and not enforced.
    format: Option<Value>,
    /// Of a namespace.
    tools: Option<Vec<ResponsesTool>>,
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
        let schema = match is_custom {
            true => Some(custom_schema(wire.format.as_ref())),
            false => wire.parameters,
        };
        let function = Tool::function(&full_name(namespace, &name), wire.description, schema);
        let tool = Tool::new(function, wire.strict == Some(true), param, "parameters")?;
        let origin = Origin { name, namespace: namespace.map(Into::into), is_custom };
        self.0.insert(tool.name.clone(), origin);
        Ok(tool)
    }
}

fn custom_schema(format: Option<&Value>) -> Value {
    let mut input = json!({ "type": "string" });
    if let Some(grammar) = format.and_then(|format| format["definition"].as_str()) {
        input["description"] = format!("Text that matches this grammar:\n{grammar}").into();
    }
    json!({ "type": "object", "properties": { CUSTOM_INPUT: input }, "required": [CUSTOM_INPUT] })
}
