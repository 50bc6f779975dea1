//! A call written as one JSON object: `{"name": "f", "arguments": {…}}`.

use super::{CallRules, Parts, Progress};
use crate::family::CallFormat;
use crate::json_scan::JsonScan;

#[derive(Default)]
pub(super) struct ObjectCall {
    scan: JsonScan,
    key: Key,
    /// The key or value being read.
    member: String,
    name: Option<String>,
    /// Arguments that came before the name, or as a string.
    kept: Option<String>,
    is_named: bool,
    is_passing_arguments: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Key {
    #[default]
    Unread,
    Name,
    Arguments,
    Other,
}

impl ObjectCall {
    pub fn push(&mut self, character: char, rules: &CallRules, parts: &mut Parts) -> Progress {
        let depth = self.scan.depth;
        let is_own = self.scan.push(character) && depth == 1;
        if self.is_passing_arguments {
            parts.argument_character(character);
            self.is_passing_arguments = self.scan.depth > 1;
            return Progress::Going;
        }
        // With no marker before it, an object may just as well be an answer in JSON.
        let is_bare = rules.format == CallFormat::Llama && !self.is_named;
        match character {
            _ if depth == 0 => {}
            ':' if is_own => {
                self.key = match std::mem::take(&mut self.member).trim() {
                    "\"name\"" => Key::Name,
                    "\"arguments\"" | "\"parameters\"" => Key::Arguments,
                    other if is_bare && other != "\"type\"" => return Progress::NoCall,
                    _ => Key::Other,
                };
            }
            '{' if is_own
                && self.key == Key::Arguments
                && self.name.is_some()
                && !self.is_named =>
            {
                parts.call(self.name.as_deref().unwrap_or_default());
                parts.arguments("{");
                (self.is_named, self.is_passing_arguments) = (true, true);
            }
            ',' | '}' | ']' if is_own => {
                self.end_member();
                if is_bare && self.name.as_ref().is_some_and(|name| rules.tool(name).is_none()) {
                    return Progress::NoCall;
                }
                if character != ',' {
                    return self.end(parts);
                }
            }
            _ => self.member.push(character),
        }
        Progress::Going
    }

    fn end_member(&mut self) {
        let value = std::mem::take(&mut self.member);
        let string = serde_json::from_str::<String>(&value).ok();
        match std::mem::take(&mut self.key) {
            Key::Name => self.name = string.filter(|name| !name.is_empty()),
            Key::Arguments => self.kept = Some(string.unwrap_or(value)),
            Key::Unread | Key::Other => {}
        }
    }

    fn end(&self, parts: &mut Parts) -> Progress {
        if !self.is_named {
            let Some(name) = &self.name else { return Progress::NoCall };
            let kept = self.kept.as_deref().map(str::trim);
            parts.call(name);
            parts.arguments(kept.filter(|text| text.starts_with('{')).unwrap_or("{}"));
        }
        Progress::Whole
    }
}
