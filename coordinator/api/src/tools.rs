//! The tools that a request offers, checked once for every dialect.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::error::excerpt;
use crate::json_scan::measure;
use crate::wire::at_most;
use crate::{ApiError, InputGrammar, limits};

/// The one parameter of a custom tool.
pub(crate) const CUSTOM_INPUT: &str = "input";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tools {
    pub offered: Vec<Tool>,
    pub choice: ToolChoice,
    /// The only tools that may be called. The model is still shown them all.
    pub allowed: Option<BTreeSet<String>>,
    pub at_most_one_call: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    /// OpenAI's `function` object, which is what templates expect, with its keys in the client's
    /// order.
    pub function: Value,
    pub is_strict: bool,
    /// What a custom tool's one string must match.
    pub input: Option<InputGrammar>,
}

impl Tool {
    /// `param` is the object that has the name, and `schema_field` is its name for the schema.
    pub(crate) fn new(
        function: Value,
        is_strict: bool,
        param: &str,
        schema_field: &str,
    ) -> Result<Self, ApiError> {
        let Value::Object(mut fields) = function else {
            return Err(ApiError::invalid(param, "it must be an object"));
        };
        fields.retain(|_, value| !value.is_null());
        let name = fields.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
        // A name is written bare between tags, and quoted in JSON.
        let is_plain = |c: char| c.is_alphanumeric() || "_-.:/".contains(c);
        if name.is_empty() || name.len() > limits::TOOL_NAME_BYTES || !name.chars().all(is_plain) {
            let most = limits::TOOL_NAME_BYTES;
            let problem = format!("it must be 1 to {most} bytes of letters, digits and _-.:/");
            return Err(ApiError::invalid(&format!("{param}.name"), problem));
        }
        if let Some(schema) = fields.get("parameters") {
            check_schema(schema, &format!("{param}.{schema_field}"))?;
        }
        Ok(Self { name, function: fields.into(), is_strict, input: None })
    }

    pub(crate) fn function(name: &str, about: Option<String>, schema: Option<Value>) -> Value {
        json!({ "name": name, "description": about, "parameters": schema })
    }

    /// Null if it takes none.
    pub(crate) fn parameters(&self) -> &Value {
        &self.function["parameters"]
    }

    pub(crate) fn definition(&self) -> Value {
        json!({ "type": "function", "function": self.function })
    }
}

impl Tools {
    pub(crate) fn new(offered: Vec<Tool>, parallel: Option<bool>) -> Result<Self, ApiError> {
        at_most("tools", offered.len(), limits::TOOLS, "tools")?;
        let mut names = BTreeSet::new();
        if let Some(again) = offered.iter().find(|tool| !names.insert(&tool.name)) {
            return Err(ApiError::invalid("tools", format!("two are named {:?}", again.name)));
        }
        Ok(Self { offered, at_most_one_call: parallel == Some(false), ..Self::default() })
    }

    pub(crate) fn choose(
        self,
        choice: ToolChoice,
        allowed: Option<BTreeSet<String>>,
    ) -> Result<Self, ApiError> {
        let is_unknown = |name: &&String| self.offered.iter().all(|tool| tool.name != **name);
        if let Some(name) = allowed.iter().flatten().find(is_unknown) {
            let problem = format!("{:?} is not among the tools", excerpt(name));
            return Err(ApiError::invalid("tool_choice", problem));
        }
        let chosen = Self { choice, allowed, ..self };
        if choice == ToolChoice::Required && chosen.callable().next().is_none() {
            return Err(ApiError::invalid("tool_choice", "it needs at least one tool"));
        }
        Ok(chosen)
    }

    /// Exactly one call, of this tool.
    pub(crate) fn force(self, name: String) -> Result<Self, ApiError> {
        Self { at_most_one_call: true, ..self }.choose(ToolChoice::Required, Some([name].into()))
    }

    pub(crate) fn callable(&self) -> impl Iterator<Item = &Tool> {
        let is_allowed =
            |tool: &&Tool| self.allowed.as_ref().is_none_or(|names| names.contains(&tool.name));
        self.offered.iter().filter(is_allowed).filter(|_| self.choice != ToolChoice::None)
    }
}

pub(crate) fn check_schema(schema: &Value, param: &str) -> Result<(), ApiError> {
    if !schema.is_object() {
        return Err(ApiError::invalid(param, "it must be a JSON schema, as an object"));
    }
    let text = schema.to_string();
    at_most(param, text.len(), limits::SCHEMA_BYTES, "bytes")?;
    at_most(param, measure(text.as_bytes()).1, limits::SCHEMA_DEPTH, "levels")
}
