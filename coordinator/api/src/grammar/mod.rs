//! Writes what a request demands of its answer as a grammar, in llguidance's dialect of Lark.
//!
//! Whatever the grammar allows, the parsers in `output` must read as it was meant.

mod calls;
mod input;
mod lark;
mod pattern;
mod schema;

use std::fmt::Write;

use serde_json::Value;

pub use self::input::InputGrammar;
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
    /// Whether calls are held to their schemas. If not, it bounds only the reasoning.
    pub holds_calls: bool,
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
    reasoning_budget: Option<u32>,
    encoder: &Encoder,
) -> Result<Option<Grammar>, ApiError> {
    let tools = &chat.tools;
    let is_free = tools.choice == ToolChoice::Auto
        && tools.allowed.is_none()
        && !tools.offered.iter().any(|tool| tool.is_strict || tool.input.is_some());
    let is_required = tools.choice == ToolChoice::Required;
    let holds_calls = chat.format.is_some() || !(is_free || tools.offered.is_empty());
    let param = match &chat.format {
        Some(json) if !is_required => json.param,
        _ if holds_calls => "tools",
        _ if reasoning_budget.is_some() && thinking != Thinking::Off => "thinking.budget_tokens",
        _ => return Ok(None),
    };
    let mut writer = Writer { encoder, format, param, rules: String::new(), count: 0 };
    let body = if holds_calls { writer.answer(chat, thinking) } else { writer.anything(thinking) };
    let body = writer.rule(&body?)?;
    let thought = writer.thought(thinking, reasoning_budget)?;
    let lark = format!("start: {thought} {body}\n{}", writer.rules);
    Ok(Some(Grammar { lark, param, holds_calls }))
}

impl Writer<'_> {
    fn answer(&mut self, chat: &Conversation, thinking: Thinking) -> Result<String, ApiError> {
        let call = self.call(&chat.tools)?;
        let calls = call.as_ref().map(|call| self.calls(call, chat.tools.at_most_one_call));
        Ok(match (&chat.format, calls) {
            (_, Some(calls)) if chat.tools.choice == ToolChoice::Required => calls,
            (Some(json), calls) => {
                let json = self.rule(&schema::embedded(json.schema.clone(), true))?;
                calls.map_or(json.clone(), |calls| format!("{json} | {calls}"))
            }
            (None, _) => self.text_and_calls(call.as_deref(), thinking)?,
        })
    }

    /// Any text, and the tokens that mark calls anywhere in it.
    fn anything(&mut self, thinking: Thinking) -> Result<String, ApiError> {
        let text = self.terminal(&text_that_is_no_thought(thinking))?;
        let ids = self.format.markers().iter().filter_map(|marker| self.encoder.control_id(marker));
        let ids: Vec<_> = ids.map(|id| id.to_string()).collect();
        Ok(match ids.is_empty() {
            true => format!("{text}?"),
            false => format!("{text}? (<[{}]> {ANY}?)*", ids.join(",")),
        })
    }

    fn thought(&mut self, thinking: Thinking, budget: Option<u32>) -> Result<String, ApiError> {
        let Some(tags) = thinking.tags() else { return Ok(String::new()) };
        let [open, close] = [tags.open, tags.close].map(|tag| self.encoder.control_id(tag));
        // llguidance cuts a lexeme off at its `max_tokens`, matched or not. Where a tag is part of
        // the lexeme, characters are counted instead.
        let text = budget.map_or(ANY.into(), |most| format!("/(?s:.{{0,{most}}})/"));
        let rest = match (thinking, open, budget.zip(close)) {
            // As one lexeme, since the lexer would not leave other text for a shorter match.
            (Thinking::MayBegin(_), None, _) => {
                self.text_until(&format!("{} {text}", literal(tags.open)), tags.close, false)?
            }
            (.., Some((most, close))) => {
                let text = self.text_without(ANY, tags.close)?;
                let text = self.define("r", &format!("[max_tokens={most}]"), &text)?;
                format!("{text}? <[{close}]>")
            }
            _ => self.text_until(&text, tags.close, true)?,
        };
        let open = open.filter(|_| matches!(thinking, Thinking::MayBegin(_)));
        let open = open.map_or(String::new(), |id| format!("<[{id}]> "));
        let optional = if matches!(thinking, Thinking::MayBegin(_)) { "?" } else { "" };
        Ok(format!("({open}{rest} /[ \\n]{{1,2}}/?){optional}"))
    }

    /// Any text, in which whatever opens a call must go on as `call` does.
    fn text_and_calls(
        &mut self,
        call: Option<&str>,
        thinking: Thinking,
    ) -> Result<String, ApiError> {
        let openers = self.format.openers();
        let mut text = text_that_is_no_thought(thinking);
        for opener in openers {
            let _ = write!(text, " & ~({ANY} {} {ANY})", literal(opener));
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
        let Some(id) = self.encoder.control_id(marker) else {
            let lexeme = self.terminal(&format!("{text} {}", literal(marker)))?;
            return self.define("r", "[lazy]", &lexeme);
        };
        // The parsers would take the marker for itself even if it were spelt out.
        let text = self.text_without(text, marker)?;
        Ok(format!("{text}{} <[{id}]>", if may_be_empty { "?" } else { "" }))
    }

    fn text_without(&mut self, text: &str, marker: &str) -> Result<String, ApiError> {
        self.terminal(&format!("({text}) & ~({ANY} {} {ANY})", literal(marker)))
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
        self.add(&format!("{name}{options}"), body)?;
        Ok(name)
    }

    fn add(&mut self, head: &str, body: &str) -> Result<(), ApiError> {
        let _ = writeln!(self.rules, "{head}: {body}");
        at_most(self.param, self.rules.len(), limits::GRAMMAR_BYTES, "bytes as a grammar")
    }
}

/// Any text that the parsers would not take to open reasoning.
fn text_that_is_no_thought(thinking: Thinking) -> String {
    match thinking {
        Thinking::MayBegin(tags) => format!("{ANY} & ~(/\\s*/ {} {ANY})", literal(tags.open)),
        Thinking::Off | Thinking::Begun(_) => ANY.to_owned(),
    }
}

/// Lark's strings are JSON's.
fn literal(text: &str) -> String {
    Value::from(text).to_string()
}
