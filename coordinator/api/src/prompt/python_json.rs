//! The `tojson` filter as transformers defines it: Python's `json.dumps`, with `ensure_ascii` off.
//! Jinja's own escapes HTML and sorts keys, which is not what models were trained on.

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind};
use serde_json::Value;

use super::shield::is_mark;

/// The filter's memory is charged to the template only once it has returned.
const WIDEST_INDENT: usize = 16;

struct Style {
    indent: Option<String>,
    after_item: String,
    after_key: String,
    ensure_ascii: bool,
    sort_keys: bool,
}

pub(crate) fn tojson(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?;
    let separators = options.get::<Option<Vec<String>>>("separators")?;
    let [after_item, after_key] = match separators {
        Some(given) => given.try_into().map_err(|_| failure("separators must be a pair"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let style = Style {
        indent: indent.map(|width| " ".repeat(width.min(WIDEST_INDENT))),
        after_item,
        after_key,
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false),
        sort_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
    };
    options.assert_all_used()?;
    let mut json = serde_json::to_value(value).map_err(|error| failure(&error.to_string()))?;
    if style.sort_keys {
        json.sort_all_objects();
    }
    let mut out = String::new();
    style.write(&json, 0, &mut out);
    Ok(out)
}

/// What the filter writes when it is given no options.
pub(super) fn dumps(value: &Value) -> String {
    let [after_item, after_key] = [", ", ": "].map(String::from);
    let style =
        Style { indent: None, after_item, after_key, ensure_ascii: false, sort_keys: false };
    let mut out = String::new();
    style.write(value, 0, &mut out);
    out
}

fn failure(why: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("tojson: {why}"))
}

impl Style {
    fn write(&self, value: &Value, depth: usize, out: &mut String) {
        match value {
            Value::Array(items) => {
                self.write_items(['[', ']'], items.iter().map(|item| (None, item)), depth, out);
            }
            Value::Object(fields) => {
                let items = fields.iter().map(|(key, item)| (Some(key.as_str()), item));
                self.write_items(['{', '}'], items, depth, out);
            }
            Value::String(text) => self.write_string(text, out),
            Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
                Some(float) => out.push_str(&python_float(float)),
                None => out.push_str(&number.to_string()),
            },
            Value::Null | Value::Bool(_) => out.push_str(&value.to_string()),
        }
    }

    fn write_items<'a>(
        &self,
        [open, close]: [char; 2],
        items: impl ExactSizeIterator<Item = (Option<&'a str>, &'a Value)>,
        depth: usize,
        out: &mut String,
    ) {
        let indent = self.indent.as_ref().filter(|_| items.len() > 0);
        let new_line = |depth: usize, out: &mut String| {
            out.extend(indent.map(|indent| format!("\n{}", indent.repeat(depth))));
        };
        out.push(open);
        for (index, (key, item)) in items.enumerate() {
            if index > 0 {
                out.push_str(&self.after_item);
            }
            new_line(depth + 1, out);
            if let Some(key) = key {
                self.write_string(key, out);
                out.push_str(&self.after_key);
            }
            self.write(item, depth + 1, out);
        }
        new_line(depth, out);
        out.push(close);
    }

    fn write_string(&self, text: &str, out: &mut String) {
        for character in Value::from(text).to_string().chars() {
            if self.ensure_ascii && character > '~' && !is_mark(character) {
                let mut units = [0; 2];
                let units = character.encode_utf16(&mut units).iter();
                out.extend(units.map(|unit| format!("\\u{unit:04x}")));
            } else {
                out.push(character);
            }
        }
    }
}

/// Rust's `Debug` turns to an exponent at the same sizes as Python, but spells it more briefly.
pub(super) fn python_float(float: f64) -> String {
    let text = format!("{float:?}");
    let Some((digits, exponent)) = text.split_once('e') else { return text };
    match exponent.strip_prefix('-') {
        Some(size) => format!("{digits}e-{size:0>2}"),
        None => format!("{digits}e+{exponent:0>2}"),
    }
}
