//! Words from nodes, model files and users, made safe to show. A terminal obeys control characters:
//! they can clear the screen, rewrite a line that was true, set the title or fill the clipboard.

use std::fmt::Write;

/// For one line or one cell: a newline could forge another.
pub fn printable(text: &str) -> String {
    escaped(text, |_| false)
}

/// For text that has a layout of its own, such as an answer or a message of several lines.
pub fn printable_lines(text: &str) -> String {
    escaped(text, |c| c == '\n' || c == '\t')
}

/// The same JSON value. Serialisers escape only the controls below U+0020, and the rest can stand
/// only in strings, where an escape means the same.
pub fn printable_json(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        match c >= ' ' && steers(c) {
            true => drop(write!(text, "\\u{:04x}", u32::from(c))),
            false => text.push(c),
        }
    }
    text
}

fn escaped(text: &str, is_kept: impl Fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match steers(c) && !is_kept(c) {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown
}

/// The controls, Unicode's line breaks, and the marks that reorder the text which follows them.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b[2J\u{9b}1m\x7f\r\n\t\u{202e}中";

    #[test]
    fn nothing_that_steers_a_terminal_is_left_and_letters_are() {
        assert_eq!(printable(HOSTILE), r"é\u{1b}[2J\u{9b}1m\u{7f}\r\n\t\u{202e}中");
        assert_eq!(printable_lines("a\r\n\tb\x07"), "a\\r\n\tb\\u{7}");
    }

    #[test]
    fn json_keeps_its_value() {
        let value = serde_json::json!({ HOSTILE: [HOSTILE] });
        let text = printable_json(&serde_json::to_string_pretty(&value).unwrap());
        assert!(!text.chars().any(|c| steers(c) && c != '\n'), "{text:?}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap(), value);
    }
}
