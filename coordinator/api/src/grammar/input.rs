//! The grammar that a client gives for a custom tool's one string.
//!
//! llguidance's lexer takes the longest match and looks one byte ahead. In JSON every escape opens
//! with the same byte, so `/.+/ "\n"` would never get to its line break. A grammar with no recursion
//! is therefore written as one lexeme, in which no such choice is made.

use std::collections::{BTreeMap, BTreeSet};

use super::lark::{self, Definitions, IGNORED, Part};
use super::{Writer, literal};
use crate::ApiError;
use crate::error::excerpt;
use crate::family::PARAMETER_CLOSE;

const START: &str = "start";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputGrammar {
    definitions: Definitions,
    is_recursive: bool,
}

impl InputGrammar {
    pub(crate) fn from_regex(source: &str) -> Result<Self, String> {
        Self::new([(START.into(), vec![lark::pattern(source, "")?])].into())
    }

    pub(crate) fn from_lark(text: &str) -> Result<Self, String> {
        Self::new(lark::read(text)?)
    }

    fn new(definitions: Definitions) -> Result<Self, String> {
        for name in definitions.values().flat_map(|parts| names(parts)).chain([START]) {
            if !definitions.contains_key(name) {
                return Err(format!("it does not define {}", excerpt(name)));
            }
        }
        Ok(Self { is_recursive: has_cycle(&definitions), definitions })
    }

    /// Whether the input is a JSON string even between tags. Only a single lexeme can be kept from
    /// running on into the closing tag.
    pub(crate) fn needs_quotes(&self) -> bool {
        self.is_recursive
    }
}

fn names(parts: &[Part]) -> impl Iterator<Item = &str> {
    parts.iter().filter_map(|part| if let Part::Name(name) = part { Some(&**name) } else { None })
}

/// Takes away each definition that names none of those left. Only a cycle holds any back.
fn has_cycle(definitions: &Definitions) -> bool {
    let mut users: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let mut left: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (user, parts) in definitions {
        names(parts).for_each(|name| users.entry(name).or_default().push(user));
        left.insert(user, names(parts).collect());
    }
    let mut free: Vec<_> = left.extract_if(.., |_, needs| needs.is_empty()).collect();
    while let Some((name, _)) = free.pop() {
        for user in users.remove(name).unwrap_or_default() {
            let is_freed =
                |_: &&str, needs: &mut BTreeSet<_>| needs.remove(name) && needs.is_empty();
            free.extend(left.extract_if(user..=user, is_freed));
        }
    }
    !left.is_empty()
}

impl Writer<'_> {
    /// The input as a JSON string.
    pub(super) fn quoted_input(&mut self, grammar: &InputGrammar) -> Result<String, ApiError> {
        let body = format!(r#""\"" {} "\"""#, self.input(grammar, true)?);
        if grammar.is_recursive { self.rule(&body) } else { self.terminal(&body) }
    }

    /// The input as a parameter's value, with the tag that closes it.
    pub(super) fn input_in_tags(&mut self, grammar: &InputGrammar) -> Result<String, ApiError> {
        let close = literal(&format!("\n{PARAMETER_CLOSE}"));
        if grammar.needs_quotes() {
            return Ok(format!("{} {close}", self.quoted_input(grammar)?));
        }
        let start = self.input(grammar, false)?;
        let text = self.text_without(&start, PARAMETER_CLOSE)?;
        self.terminal(&format!("{text} {close}"))
    }

    /// Writes the definitions under names that no other grammar has, and gives what matches the whole.
    fn input(&mut self, grammar: &InputGrammar, is_in_json: bool) -> Result<String, ApiError> {
        self.count += 1;
        let is_terminal = |name: &str| name.contains(|letter: char| letter.is_ascii_uppercase());
        let rename = |(index, name): (usize, &'_ String)| {
            let kind = if grammar.is_recursive && !is_terminal(name) { 'r' } else { 'T' };
            (name.clone(), format!("{kind}{}_{index}", self.count))
        };
        let renamed: BTreeMap<_, _> = grammar.definitions.keys().enumerate().map(rename).collect();
        let gap = renamed.get(IGNORED).map_or(String::new(), |ignored| format!("{ignored}? "));
        for (name, parts) in &grammar.definitions {
            let lexeme = |text: &str| match is_terminal(name) {
                true => text.to_owned(),
                false => format!("({gap}{text})"),
            };
            let words = parts.iter().map(|part| match part {
                Part::Name(other) if is_terminal(other) => lexeme(&renamed[other]),
                Part::Name(other) => renamed[other].clone(),
                Part::Pattern(it) => lexeme(if is_in_json { &it.in_json } else { &it.bare }),
                Part::Operator(operator) => operator.clone(),
            });
            self.add(&renamed[name], &words.collect::<Vec<_>>().join(" "))?;
        }
        Ok(format!("{} {gap}", renamed[START]))
    }
}
