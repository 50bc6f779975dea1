//! Where minijinja makes other text than Python does: floats, strings in lists, and white space.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};
use minijinja_contrib::pycompat::unknown_method_callback;

use super::python_json::python_float;
use super::shield::is_mark;
use crate::limits::BODY_BYTES;

/// A template can nest a list in itself far more cheaply than the result can be written.
const DEEPEST: usize = 200;

pub(super) fn install(environment: &mut Environment) {
    environment.set_formatter(|out, _, value| match value.as_str() {
        Some(text) => Ok(out.write_str(text)?),
        None => Ok(out.write_str(&str_of(value)?)?),
    });
    environment.add_filter("string", |value: &Value| match value.as_str() {
        Some(_) => Ok(value.clone()),
        None => str_of(value).map(Value::from),
    });
    environment.add_filter("join", join);
    environment.add_filter("trim", |value: &Value, among: Option<&str>| {
        let is_cut = |character| among.map_or(is_space(character), |all| all.contains(character));
        Ok::<_, Error>(str_of(value)?.trim_matches(is_cut).to_owned())
    });
    environment.set_unknown_method_callback(|state, value, method, arguments| {
        match (value.as_str(), method, arguments) {
            (Some(text), "strip", []) => Ok(text.trim_matches(is_space).into()),
            (Some(text), "lstrip", []) => Ok(text.trim_start_matches(is_space).into()),
            (Some(text), "rstrip", []) => Ok(text.trim_end_matches(is_space).into()),
            _ => unknown_method_callback(state, value, method, arguments),
        }
    });
}

/// Python counts ASCII's four separators too.
pub(super) fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\x1c'..='\x1f').contains(&character)
}

/// minijinja's own, which charges for what it makes, on items that are strings already.
fn join(
    state: &mut State,
    items: &Value,
    gap: Option<Value>,
    attribute: Option<Value>,
    options: Kwargs,
) -> Result<Value, Error> {
    let gap = gap.or(options.get("d")?).map_or(Ok(String::new()), |gap| str_of(&gap))?;
    let mut items = items.clone();
    if let Some(attribute) = attribute.or(options.get("attribute")?) {
        let chosen = Kwargs::from_iter([("attribute", attribute)]);
        items = state.apply_filter("map", &[items, chosen.into()])?;
    }
    options.assert_all_used()?;
    let texts = state.apply_filter("map", &[items, "string".into()])?;
    Value::from_function(minijinja::filters::join).call(state, &[texts, gap.into()])
}

fn str_of(value: &Value) -> Result<String, Error> {
    if let Some(text) = value.as_str() {
        return Ok(text.into());
    }
    let mut out = String::new();
    write_repr(value, 0, &mut out)?;
    Ok(out)
}

fn write_repr(value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
    if depth > DEEPEST || out.len() > BODY_BYTES {
        return Err(Error::new(ErrorKind::InvalidOperation, "a value is too large to write"));
    }
    match value.kind() {
        ValueKind::String => write_quoted(value.as_str().unwrap_or_default(), out),
        ValueKind::Number if !value.is_integer() => {
            out.push_str(&python_float(value.clone().try_into()?));
        }
        kind @ (ValueKind::Seq | ValueKind::Map) => {
            let is_map = kind == ValueKind::Map;
            out.push(if is_map { '{' } else { '[' });
            for (index, item) in value.try_iter()?.enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_repr(&item, depth + 1, out)?;
                if is_map {
                    out.push_str(": ");
                    write_repr(&value.get_item(&item)?, depth + 1, out)?;
                }
            }
            out.push(if is_map { '}' } else { ']' });
        }
        _ => write!(out, "{value}")?,
    }
    Ok(())
}

fn write_quoted(text: &str, out: &mut String) {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    // After its first character, a string's `escape_debug` passes what Python calls printable.
    let is_printable = |character| format!("a{character}").escape_debug().count() == 2;
    out.push(quote);
    for character in text.chars() {
        match (character, u32::from(character)) {
            ('\\' | '\n' | '\r' | '\t', _) => out.extend(character.escape_default()),
            _ if character == quote => out.extend(['\\', quote]),
            (' '..='~', _) => out.push(character),
            _ if is_mark(character) || is_printable(character) => out.push(character),
            (_, code @ ..0x100) => out.push_str(&format!("\\x{code:02x}")),
            (_, code @ ..0x10000) => out.push_str(&format!("\\u{code:04x}")),
            (_, code) => out.push_str(&format!("\\U{code:08x}")),
        }
    }
    out.push(quote);
}
