//! Writes what a request demands of its answer as a grammar, in llguidance's dialect of Lark.
//!
//! Whatever the grammar allows, the parsers in `output` must read as it was meant.

mod calls;
mod schema;

use std::fmt::Write;

use serde_json::Value;

pub(crate) use self::schema::{Spelling, Types, property};
use crate::family::{CallFormat, Thinking};
use crate::prompt::Encoder;
use crate::wire::at_most;
use crate::{ApiError, Conversation, ToolChoice, limits};

const ANY: &str = "/(?s:.*)/";

pub(crate) struct Grammar {
    pub lark: String,
    /// The parameter to blame if an engine cannot compile it.
    pub param: &'static str,
}

struct Writer<'a> {
    encoder: &'a Encoder,
    format: CallFormat,
    param: &'static str,
    rules: String,
    count: usize,
}

/// `None` if any answer will do, which spares the engine a mask for every token.
pub(crate) fn of(
    chat: &Conversation,
    format: CallFormat,
    thinking: Thinking,
    encoder: &Encoder,
) -> Result<Option<Grammar>, ApiError> {
    let tools = &chat.tools;
    let is_free = tools.choice == ToolChoice::Auto
        && tools.allowed.is_none()
        && !tools.offered.iter().any(|tool| tool.is_strict);
    let is_required = tools.choice == ToolChoice::Required;
    let param = match &chat.format {
        Some(json) if !is_required => json.param,
        None if is_free || tools.offered.is_empty() => return Ok(None),
        _ => "tools",
    };
    let mut writer = Writer { encoder, format, param, rules: String::new(), count: 0 };
    let call = writer.call(tools)?;
    let calls = call.as_ref().map(|call| writer.calls(call, tools.at_most_one_call));
    let body = match (&chat.format, calls) {
        (_, Some(calls)) if is_required => calls,
        (Some(json), calls) => {
            let json = writer.rule(&schema::embedded(json.schema.clone(), true))?;
            calls.map_or(json.clone(), |calls| format!("{json} | {calls}"))
        }
        (None, _) => writer.text_and_calls(call.as_deref(), thinking)?,
    };
    let body = writer.rule(&body)?;
    let thought = writer.thought(thinking)?;
    Ok(Some(Grammar { lark: format!("start: {thought} {body}\n{}", writer.rules), param }))
}

impl Writer<'_> {
    fn thought(&mut self, thinking: Thinking) -> Result<String, ApiError> {
        let Some(tags) = thinking.tags() else { return Ok(String::new()) };
        let is_spelt = self.encoder.control_id(tags.open).is_none();
        let rest = match thinking {
            // As one lexeme, since the lexer would not leave other text for a shorter match.
            Thinking::MayBegin(_) if is_spelt => {
                self.text_until(&format!("{} {ANY}", literal(tags.open)), tags.close, false)?
            }
            Thinking::MayBegin(_) => {
                format!("{} {}", self.marker(tags.open), self.text_until(ANY, tags.close, true)?)
            }
            _ => self.text_until(ANY, tags.close, true)?,
        };
        let optional = if matches!(thinking, Thinking::MayBegin(_)) { "?" } else { "" };
        Ok(format!("({rest} /[ \\n]{{1,2}}/?){optional}"))
    }

    /// Any text, in which whatever opens a call must go on as `call` does.
    fn text_and_calls(
        &mut self,
        call: Option<&str>,
        thinking: Thinking,
    ) -> Result<String, ApiError> {
        let openers = self.format.openers();
        let mut text = ANY.to_owned();
        for opener in openers {
            let _ = write!(text, " & ~({ANY} {} {ANY})", literal(opener));
        }
        if let Thinking::MayBegin(tags) = thinking {
            let _ = write!(text, " & ~(/\\s*/ {} {ANY})", literal(tags.open));
        }
        if self.format == CallFormat::Llama {
            let _ = write!(text, r#" & ~(/\s*\{{\s*"(name|type|parameters|arguments)"/ {ANY})"#);
        }
        let text = self.terminal(&text)?;
        match call {
            Some(call) => self.calls_among(&text, call),
            None => Ok(format!("{text}?")),
        }
    }

    /// Text that matches the terminal `text`, up to and including the first `marker`.
    fn text_until(
        &mut self,
        text: &str,
        marker: &str,
        may_be_empty: bool,
    ) -> Result<String, ApiError> {
        let spelt = literal(marker);
        let Some(id) = self.encoder.control_id(marker) else {
            let lexeme = self.terminal(&format!("{text} {spelt}"))?;
            return self.define("r", "[lazy]", &lexeme);
        };
        // The parsers would take the marker for itself even if it were spelt out.
        let text = self.terminal(&format!("({text}) & ~({ANY} {spelt} {ANY})"))?;
        Ok(format!("{text}{} <[{id}]>", if may_be_empty { "?" } else { "" }))
    }

    fn marker(&self, text: &str) -> String {
        self.encoder.control_id(text).map_or_else(|| literal(text), |id| format!("<[{id}]>"))
    }

    fn rule(&mut self, body: &str) -> Result<String, ApiError> {
        self.define("r", "", body)
    }

    fn terminal(&mut self, body: &str) -> Result<String, ApiError> {
        self.define("T", "", body)
    }

    fn define(&mut self, kind: &str, options: &str, body: &str) -> Result<String, ApiError> {
        self.count += 1;
        let name = format!("{kind}{}", self.count);
        let _ = writeln!(self.rules, "{name}{options}: {body}");
        at_most(self.param, self.rules.len(), limits::GRAMMAR_BYTES, "bytes as a grammar")?;
        Ok(name)
    }
}

/// Lark's strings are JSON's.
fn literal(text: &str) -> String {
    Value::from(text).to_string()
}
