//! Reads the Lark in which a client describes a custom tool's input.
//!
//! Only names and terminals have to be understood. The operators between them are passed on to
//! llguidance, and nothing else is: a client's grammar can name no control token.

use std::collections::BTreeMap;

use super::pattern::{Pattern, with_escapes};
use crate::error::excerpt;

/// An input's definitions by name. A terminal's name has capitals.
pub(super) type Definitions = BTreeMap<String, Vec<Part>>;

/// The terminal that matches a run of all that `%ignore` names.
pub(super) const IGNORED: &str = "%IGNORE";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Name(String),
    Pattern(Pattern),
    /// Brackets, bars and repetition.
    Operator(String),
}

pub(super) fn read(text: &str) -> Result<Definitions, String> {
    let mut definitions = Definitions::new();
    let mut ignored = vec![Part::Operator("(".into())];
    for statement in statements(text)? {
        let mut define = |name: &str, parts| match definitions.insert(name.into(), parts) {
            Some(_) => Err(format!("it defines {} twice", excerpt(name))),
            None => Ok(()),
        };
        match statement[..] {
            ["%ignore", ref body @ ..] => {
                ignored.extend((ignored.len() > 1).then(|| Part::Operator("|".into())));
                ignored.extend(parts(body)?);
            }
            ["%import", "common", ".", name] => define(name, common(name)?)?,
            ["%import", "common", ".", name, "->", alias] => define(alias, common(name)?)?,
            ["%import", "common", "(", ref names @ .., ")"] => {
                for name in names.iter().filter(|name| **name != ",") {
                    define(name, common(name)?)?;
                }
            }
            // These two marks only shape Lark's tree.
            ["?" | "!", name, ":", ref body @ ..] | [name, ":", ref body @ ..] if is_name(name) => {
                define(name, parts(body)?)?;
            }
            _ => return Err(cannot_enforce(&statement.join(" "))),
        }
    }
    if ignored.len() > 1 {
        ignored.push(Part::Operator(")+".into()));
        definitions.insert(IGNORED.into(), ignored);
    }
    Ok(definitions)
}

fn cannot_enforce(what: &str) -> String {
    format!("{:?} is not in the part of Lark that can be enforced", excerpt(what))
}

fn is_name(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
}

/// The words of each statement. A line that opens with a bar goes on from the last.
fn statements(text: &str) -> Result<Vec<Vec<&str>>, String> {
    let mut statements: Vec<Vec<&str>> = Vec::new();
    let (mut rest, mut is_new_line) = (text, true);
    while let Some(first) = rest.chars().next() {
        let until = |from: usize, ends: &dyn Fn(char) -> bool| {
            rest[from..].find(ends).map_or(rest.len(), |at| from + at)
        };
        let is_comment = first == '#' || rest.starts_with("//");
        let length = match first {
            _ if is_comment => until(0, &|c| c == '\n'),
            '"' | '/' => until(closing(rest, first)? + 1, &|c| !c.is_ascii_lowercase()),
            '%' | '_' | '0'..='9' | 'a'..='z' | 'A'..='Z' => {
                let end = until(1, &|c| !c.is_ascii_alphanumeric() && !"_-".contains(c));
                rest[..end].trim_end_matches('-').len()
            }
            _ if rest.starts_with("->") || rest.starts_with("..") => 2,
            _ => first.len_utf8(),
        };
        let word;
        (word, rest) = rest.split_at(length);
        if is_comment || first.is_whitespace() || first == '\u{feff}' {
            is_new_line |= first == '\n';
            continue;
        }
        match statements.last_mut() {
            Some(words) if !is_new_line || word == "|" => words.push(word),
            _ => statements.push(vec![word]),
        }
        is_new_line = false;
    }
    Ok(statements)
}

/// Where the string or expression that `text` opens with ends.
fn closing(text: &str, mark: char) -> Result<usize, String> {
    let mut is_escaped = false;
    let ends = |&(_, character): &(usize, char)| {
        let ends = character == mark && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        ends
    };
    let end = text.char_indices().skip(1).find(ends);
    end.map(|(at, _)| at).ok_or_else(|| format!("{:?} is never closed", excerpt(text)))
}

fn parts(mut words: &[&str]) -> Result<Vec<Part>, String> {
    let is_count = |word: &str| word.parse::<u32>().is_ok();
    let is_string = |word: &str| word.starts_with('"');
    let mut parts = Vec::new();
    loop {
        let operator = |length: usize| (Part::Operator(words[..length].concat()), length);
        let (part, length) = match *words {
            [] => return Ok(parts),
            ["->", alias, ..] if is_name(alias) => (Part::Operator(String::new()), 2),
            [low, "..", high, ..] if is_string(low) && is_string(high) => {
                (pattern(&format!("[{}-{}]", string(low)?, string(high)?), "")?, 3)
            }
            ["~", low, "..", high, ..] if is_count(low) && is_count(high) => operator(4),
            ["~", times, ..] if is_count(times) => operator(2),
            [word, ..] if is_string(word) => (pattern(&string(word)?, flags(word))?, 1),
            [word, ..] if word.starts_with('/') => {
                (pattern(&word[1..word.len() - flags(word).len() - 1], flags(word))?, 1)
            }
            [word, ..] if is_name(word) => (Part::Name(word.into()), 1),
            [word, ..] if is_count(word) || (word.len() == 1 && "()[]{},|?*+".contains(word)) => {
                operator(1)
            }
            [word, ..] => return Err(cannot_enforce(word)),
        };
        parts.push(part);
        words = &words[length..];
    }
}

fn flags(word: &str) -> &str {
    word.rsplit(['"', '/']).next().unwrap_or_default()
}

/// As a regular expression.
fn string(word: &str) -> Result<String, String> {
    let escape = |after| if after == 'x' { r"\u00".into() } else { format!("\\{after}") };
    let json = with_escapes(&word[..word.len() - flags(word).len()], escape, "/");
    let text: String = serde_json::from_str(&json).map_err(|_| cannot_enforce(word))?;
    Ok(regex_syntax::escape(&text))
}

pub(super) fn pattern(source: &str, flags: &str) -> Result<Part, String> {
    let flagged = if flags.is_empty() { source.into() } else { format!("(?{flags}){source}") };
    let pattern = Pattern::new(&flagged);
    pattern.map(Part::Pattern).map_err(|why| format!("in {:?}, {}", excerpt(source), excerpt(&why)))
}

/// The terminals of Lark's `common` library.
fn common(name: &str) -> Result<Vec<Part>, String> {
    let (sign, unsigned) = name.strip_prefix("SIGNED_").map_or(("", name), |rest| ("[+-]?", rest));
    let source = match (name, unsigned) {
        (_, "INT") => "[0-9]+",
        (_, "FLOAT") => r"[0-9]+[eE][+-]?[0-9]+|([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?",
        (_, "NUMBER") => r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?",
        ("DECIMAL", _) => r"[0-9]+\.[0-9]*|\.[0-9]+",
        ("DIGIT", _) => "[0-9]",
        ("HEXDIGIT", _) => "[[:xdigit:]]",
        ("LCASE_LETTER", _) => "[a-z]",
        ("UCASE_LETTER", _) => "[A-Z]",
        ("LETTER", _) => "[[:alpha:]]",
        ("WORD", _) => "[[:alpha:]]+",
        ("CNAME", _) => "[[:alpha:]_][[:word:]]*",
        ("ESCAPED_STRING", _) => r#""(?:\\.|[^\\"\n])*""#,
        ("WS", _) => r"[ \t\n\f\r]+",
        ("WS_INLINE", _) => "[[:blank:]]+",
        ("CR", _) => r"\r",
        ("LF", _) => r"\n",
        ("NEWLINE", _) => r"(?:\r?\n)+",
        ("SH_COMMENT", _) => "#.*",
        ("CPP_COMMENT", _) => "//.*",
        ("SQL_COMMENT", _) => "--.*",
        ("C_COMMENT", _) => r"/\*(?:[^*]|\*+[^*/])*\*+/",
        _ => return Err(cannot_enforce(&format!("common.{name}"))),
    };
    Ok(vec![pattern(&format!("{sign}(?:{source})"), "")?])
}
