//! The grammar of calls in each family's format, spaced as its template spaces them.

use std::collections::BTreeSet;

use serde_json::Value;

use super::schema::{self, Spelling};
use super::{ANY, Writer, literal};
use crate::error::excerpt;
use crate::family::{
    CallFormat, FUNCTION_CLOSE, FUNCTION_OPEN, MISTRAL_ARGUMENTS, MISTRAL_CALLS, MISTRAL_ID,
    PARAMETER_CLOSE, PARAMETER_OPEN, PYTHON_TAG,
};
use crate::tools::CUSTOM_INPUT;
use crate::{ApiError, Tool, Tools};

impl Writer<'_> {
    /// One call of any tool that may be called, without the markers around it.
    pub(super) fn call(&mut self, tools: &Tools) -> Result<Option<String>, ApiError> {
        let each: Vec<_> =
            tools.callable().map(|tool| self.call_of(tool)).collect::<Result<_, _>>()?;
        (!each.is_empty()).then(|| self.rule(&each.join(" | "))).transpose()
    }

    /// An answer that is nothing but calls.
    pub(super) fn calls(&self, call: &str, at_most_one: bool) -> String {
        let &[open, close] = self.format.wrapper();
        let [open, close, mistral] = [open, close, MISTRAL_CALLS].map(|m| self.marker(m));
        let list = |one: &str, gap: &str| match at_most_one {
            true => one.to_owned(),
            false => format!("{one} ({gap} {one})*"),
        };
        match self.format {
            CallFormat::Hermes => list(&format!(r#"{open} "\n" {call} "\n" {close}"#), r#""\n""#),
            CallFormat::Tags { .. } => {
                let function = literal(&format!("\n{FUNCTION_OPEN}"));
                list(&format!(r#"{open} {function} {call} "\n" {close}"#), r#""\n""#)
            }
            CallFormat::Llama => format!("{}? {}", self.marker(PYTHON_TAG), list(call, r#""; ""#)),
            CallFormat::MistralList => {
                format!(r#"{mistral} " "? "[" {} "]""#, list(call, r#"", ""#))
            }
            CallFormat::MistralNamed { .. } => list(&format!("{mistral} {call}"), ""),
        }
    }

    /// An answer with any number of calls, and the terminal `text` before each and after the last.
    pub(super) fn calls_among(&mut self, text: &str, call: &str) -> Result<String, ApiError> {
        if self.format == CallFormat::Llama {
            return self.llama_among(text, call);
        }
        let opened = self.text_until(text, self.format.openers()[0], true)?;
        let [close, again] =
            [self.format.wrapper()[1], MISTRAL_CALLS].map(|marker| self.marker(marker));
        Ok(match self.format {
            CallFormat::Tags { .. } => {
                let function = literal(&format!("\n{FUNCTION_OPEN}"));
                let bare = self.text_until(text, FUNCTION_OPEN, true)?;
                format!(r#"(({opened} {function} | {bare}) {call} "\n" {close})* {text}?"#)
            }
            // No text follows Mistral's calls: the parser would take any object for one more.
            CallFormat::MistralList => {
                format!(r#"{text}? | {opened} " "? "[" {call} (", " {call})* "]""#)
            }
            CallFormat::MistralNamed { .. } => {
                format!("{text}? | {opened} {call} ({again} {call})*")
            }
            _ => format!(r#"({opened} "\n" {call} "\n" {close})* {text}?"#),
        })
    }

    /// The lexer never goes back for a shorter match, so a bare call cannot open with the brace
    /// that text may open with too. Text with a brace first takes the same first steps as a call.
    fn llama_among(&mut self, text: &str, call: &str) -> Result<String, ApiError> {
        let unbraced = self.terminal(&format!(r#"{text} & ~("{{" {ANY})"#))?;
        let key = r#"/\s*"(name|type|parameters|arguments)"/"#;
        let braced = self.terminal(&format!("{text} & ~({key} {ANY})"))?;
        let opened = self.text_until(&unbraced, PYTHON_TAG, true)?;
        Ok(format!(r#"{unbraced}? | "{{" {braced} | ({opened})? {call} ("; " {call})*"#))
    }

    fn call_of(&mut self, tool: &Tool) -> Result<String, ApiError> {
        let name = literal(&tool.name);
        let arguments = match &tool.input {
            _ if matches!(self.format, CallFormat::Tags { .. }) => self.parameters(tool)?,
            Some(grammar) => {
                let (key, input) = (literal(&literal(CUSTOM_INPUT)), self.quoted_input(grammar)?);
                format!(r#""{{" {key} /: ?/ {input} "}}""#)
            }
            None => schema::embedded(schema::arguments(tool), tool.is_strict),
        };
        // In the same lexemes as JSON's own, so that an answer in JSON can begin alike.
        let object = |key: &str| {
            let (name, key) = (literal(&name), literal(&format!(", \"{key}\": ")));
            format!(r#""{{" "\"name\"" /: ?/ {name} {key} {arguments} "}}""#)
        };
        let body = match self.format {
            CallFormat::Hermes | CallFormat::MistralList => object("arguments"),
            CallFormat::Llama => object("parameters"),
            CallFormat::MistralNamed { has_id } => {
                let id = has_id.then(|| self.marker(MISTRAL_ID) + " /[A-Za-z0-9]{9}/");
                let marker = self.marker(MISTRAL_ARGUMENTS);
                format!("{name} {} {marker} {arguments}", id.unwrap_or_default())
            }
            CallFormat::Tags { .. } => {
                let head = literal(&format!("{}>\n", tool.name));
                format!("{head} {arguments} {}", literal(FUNCTION_CLOSE))
            }
        };
        self.rule(&body)
    }

    fn parameters(&mut self, tool: &Tool) -> Result<String, ApiError> {
        let root = tool.parameters();
        let object = schema::properties_of(root);
        let required = object["required"].as_array().into_iter().flatten();
        let mut required: BTreeSet<_> = required.filter_map(Value::as_str).collect();
        let listed = object["properties"].as_object().into_iter().flatten();
        let mut all: Vec<_> =
            listed.map(|(key, schema)| (key.as_str(), schema, required.remove(&**key))).collect();
        all.extend(required.into_iter().map(|key| (key, &Value::Bool(true), true)));
        self.check_tags_can_hold(tool, object, all.iter().map(|&(key, ..)| key))?;

        let close = literal(&format!("\n{PARAMETER_CLOSE}"));
        let mut written = Vec::new();
        for (key, property, is_required) in all {
            let value = match (&tool.input, Spelling::of(property)) {
                (Some(grammar), _) => self.input_in_tags(grammar)?,
                (None, Spelling::Text) => self.text_until(ANY, PARAMETER_CLOSE, true)?,
                (None, Spelling::OneOf(words)) => {
                    let closed = |word| literal(&format!("{word}\n{PARAMETER_CLOSE}"));
                    self.rule(&words.into_iter().map(closed).collect::<Vec<_>>().join(" | "))?
                }
                (None, Spelling::Json) => {
                    let json = schema::embedded(schema::lifted(property, root), tool.is_strict);
                    format!("{} {close}", self.rule(&json)?)
                }
            };
            let open = literal(&format!("{PARAMETER_OPEN}{key}>\n"));
            written.push(format!(r#"({open} {value} "\n"){}"#, if is_required { "" } else { "?" }));
        }
        Ok(written.join(" "))
    }

    /// Parameters in tags are enforced one by one, so no rule can span them.
    fn check_tags_can_hold<'a>(
        &self,
        tool: &Tool,
        object: &'a Value,
        mut keys: impl Iterator<Item = &'a str>,
    ) -> Result<(), ApiError> {
        let spanning = "anyOf oneOf allOf not if enum const minProperties maxProperties \
            dependentRequired dependentSchemas patternProperties propertyNames";
        let rule =
            spanning.split_whitespace().find(|rule| tool.is_strict && object.get(rule).is_some());
        match rule.or_else(|| keys.find(|key| key.contains('>'))) {
            Some(what) => {
                let what = format!(
                    "{:?} in the parameters of {:?} for this model",
                    excerpt(what),
                    tool.name
                );
                Err(ApiError::unsupported("tools", what))
            }
            None => Ok(()),
        }
    }
}
