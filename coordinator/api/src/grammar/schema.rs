//! What grammars and parsers need to know of a JSON schema.

use serde_json::{Map, Value, json};

use crate::Tool;

/// Bounds the walk through unions and references, which may go round in circles.
const MOST_BRANCHES: usize = 64;

const ANNOTATIONS: [&str; 6] =
    ["title", "description", "default", "examples", "deprecated", "$comment"];

/// The JSON types that a value may have. If the schema does not say, there are none here.
pub(crate) struct Types(Vec<&'static str>);

/// How a grammar has a value written between tags.
#[derive(PartialEq, Eq)]
pub(crate) enum Spelling<'a> {
    Text,
    OneOf(Vec<&'a str>),
    /// Even a string, in quotes, if it has a pattern, a length or a format to keep to.
    Json,
}

pub(crate) fn property<'a>(root: &'a Value, key: &str) -> &'a Value {
    &properties_of(root)["properties"][key]
}

/// Generators put a recursive type among the definitions, and only a reference at the root.
pub(super) fn properties_of(root: &Value) -> &Value {
    referent(root, root).unwrap_or(root)
}

fn referent<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

impl Types {
    pub fn of(schema: &Value, root: &Value) -> Self {
        let (mut found, mut branches) = (Vec::new(), vec![schema]);
        for _ in 0..MOST_BRANCHES {
            let Some(schema) = branches.pop() else { break };
            let list = |key| schema[key].as_array().into_iter().flatten().take(MOST_BRANCHES);
            let named = list("type").chain([&schema["type"]]).filter_map(Value::as_str);
            let known = ["string", "number", "boolean", "null", "array", "object"];
            found.extend(named.filter_map(|name| {
                let name = if name == "integer" { "number" } else { name };
                known.into_iter().find(|&known| known == name)
            }));
            found.extend(list("enum").chain(schema.get("const")).map(type_of));
            branches.extend(["anyOf", "oneOf", "allOf"].into_iter().flat_map(list));
            branches.extend(referent(schema, root));
        }
        Self(found)
    }

    pub fn is_only_string(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|&name| name == "string")
    }

    pub fn allows(&self, value: &Value) -> bool {
        self.0.is_empty() || self.0.contains(&type_of(value))
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

impl<'a> Spelling<'a> {
    pub fn of(schema: &'a Value) -> Self {
        let keys = schema.as_object().into_iter().flat_map(Map::keys);
        let mut rules = keys.filter(|key| *key != "type" && !ANNOTATIONS.contains(&key.as_str()));
        let words = schema["enum"].as_array().filter(|words| !words.is_empty());
        match (rules.next(), rules.next(), words) {
            _ if schema["type"] != "string" => Self::Json,
            (None, ..) => Self::Text,
            (Some(_), None, Some(words)) => words
                .iter()
                .map(Value::as_str)
                .collect::<Option<_>>()
                .map_or(Self::Json, Self::OneOf),
            _ => Self::Json,
        }
    }
}

/// The schema of a tool's arguments, which are an object even if it does not say so.
pub(super) fn arguments(tool: &Tool) -> Value {
    let mut schema = tool.parameters().clone();
    if schema.as_object().is_none_or(Map::is_empty) {
        schema = json!({ "additionalProperties": false });
    }
    schema["type"] = "object".into();
    schema
}

/// A property's schema on its own, with its references still leading to the same places.
pub(super) fn lifted(schema: &Value, root: &Value) -> Value {
    let mut lifted = json!({ "allOf": [schema] });
    if redirect(&mut lifted) {
        lifted["$defs"] = json!({ "root": root });
        redirect(&mut lifted["$defs"]);
    }
    lifted
}

/// True if there was any reference.
fn redirect(value: &mut Value) -> bool {
    match value {
        Value::Array(items) => items.iter_mut().map(redirect).filter(|&found| found).count() > 0,
        Value::Object(fields) => {
            let mut found = false;
            for (key, field) in fields {
                match field.as_str().and_then(|text| text.strip_prefix('#')) {
                    Some(path) if key == "$ref" => {
                        (*field, found) = (format!("#/$defs/root{path}").into(), true);
                    }
                    _ => found |= redirect(field),
                }
            }
            found
        }
        _ => false,
    }
}

/// As llguidance's `%json`. Unless it `is_exact`, keywords that cannot be enforced are passed over.
pub(super) fn embedded(mut schema: Value, is_exact: bool) -> String {
    // Given the choice, a small model can write white space until its tokens run out.
    schema["x-guidance"] = json!({
        "whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?",
        "lenient": !is_exact, "coerce_one_of": !is_exact,
    });
    format!("%json {schema}")
}
