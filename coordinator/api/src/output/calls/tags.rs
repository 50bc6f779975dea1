//! A call written in tags, from after `<function=`. Its values are bare, so the schema types them.

use serde_json::Value;

use super::{CallRules, Parts, Progress};
use crate::family::{FUNCTION_CLOSE, PARAMETER_CLOSE, PARAMETER_OPEN};
use crate::grammar::{Spelling, Types, property};
use crate::limits::TOOL_NAME_BYTES;
use crate::output::lookout::Lookout;

#[derive(Default)]
pub(super) struct TagsCall {
    place: Place,
    name: String,
    lookout: Lookout,
    has_parameter: bool,
}

#[derive(Default)]
enum Place {
    #[default]
    Name,
    Between,
    Key(String),
    Value(Parameter),
}

struct Parameter {
    types: Types,
    /// A grammar had it written as JSON, so a string is in quotes.
    is_json: bool,
    has_begun: bool,
    /// Only a value that is certain to be a string can be passed on as it comes.
    kept: Option<String>,
}

impl TagsCall {
    pub fn push(&mut self, character: char, rules: &CallRules, parts: &mut Parts) -> Progress {
        let mut passed = String::new();
        match &mut self.place {
            Place::Name if character == '>' && !self.name.is_empty() => {
                parts.call(&self.name);
                parts.arguments("{");
                self.place = Place::Between;
            }
            Place::Name => {
                self.name.push(character);
                let is_odd = character.is_whitespace() || matches!(character, '<' | '>');
                if is_odd || self.name.len() > TOOL_NAME_BYTES {
                    return Progress::NoCall;
                }
            }
            Place::Between => {
                match self.lookout.push(character, &[PARAMETER_OPEN, FUNCTION_CLOSE], &mut passed) {
                    Some(seen) if seen.marker == FUNCTION_CLOSE => {
                        parts.arguments("}");
                        return Progress::Whole;
                    }
                    Some(_) => self.place = Place::Key(String::new()),
                    None => {}
                }
            }
            Place::Key(key) if character == '>' => {
                let comma =
                    if std::mem::replace(&mut self.has_parameter, true) { ", " } else { "" };
                parts.arguments(&format!("{comma}{}: ", Value::from(key.as_str())));
                self.place = Place::Value(Parameter::begin(&self.name, key, rules, parts));
            }
            Place::Key(key) => key.push(character),
            // One line break on each side is the format's own. All other white space is the value's.
            Place::Value(value) => {
                if !std::mem::replace(&mut value.has_begun, true) && character == '\n' {
                    return Progress::Going;
                }
                let seen = self.lookout.push(character, &[PARAMETER_CLOSE], &mut passed);
                value.push(&passed, parts);
                if let Some(seen) = seen {
                    value.end(&seen.space_before, parts);
                    self.place = Place::Between;
                }
            }
        }
        Progress::Going
    }

    /// Closes a call that the model has left open.
    pub fn end(&mut self, parts: &mut Parts) {
        if let Place::Value(value) = &mut self.place {
            value.end(&self.lookout.take_held(), parts);
        }
        parts.arguments("}");
    }
}

impl Parameter {
    fn begin(function: &str, key: &str, rules: &CallRules, parts: &mut Parts) -> Self {
        let tool = rules.tool(function);
        let root = tool.map_or(&Value::Null, |tool| tool.parameters());
        let schema = property(root, key);
        let types = Types::of(schema, root);
        let is_quoted =
            tool.and_then(|tool| tool.input.as_ref()).is_some_and(|it| it.needs_quotes());
        let is_json = rules.are_enforced && (is_quoted || Spelling::of(schema) == Spelling::Json);
        let is_string = types.is_only_string() && !is_json;
        if is_string {
            parts.arguments("\"");
        }
        Self { types, is_json, has_begun: false, kept: (!is_string).then(String::new) }
    }

    fn push(&mut self, text: &str, parts: &mut Parts) {
        match &mut self.kept {
            Some(kept) => kept.push_str(text),
            None => {
                let quoted = Value::from(text).to_string();
                parts.arguments(&quoted[1..quoted.len() - 1]);
            }
        }
    }

    fn end(&mut self, last: &str, parts: &mut Parts) {
        self.push(last.strip_suffix('\n').unwrap_or(last), parts);
        let Some(text) = &self.kept else { return parts.arguments("\"") };
        // Templates show earlier values as Python prints them, and models follow suit.
        let json = match text.trim() {
            "True" => "true",
            "False" => "false",
            "None" => "null",
            other => other,
        };
        let fits = |value: Value| self.is_json || (!value.is_string() && self.types.allows(&value));
        match serde_json::from_str(json).is_ok_and(fits) {
            true => parts.arguments(json),
            false => parts.arguments(&Value::from(text.as_str()).to_string()),
        }
    }
}
