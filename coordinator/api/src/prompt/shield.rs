//! Keeps a client's text from spelling control tokens.
//!
//! A template returns one string, with no record of which parts were the client's. So before it
//! runs, an invisible break is put inside whatever could spell a control token. The encoder finds
//! the control tokens that are still whole, and only then takes the breaks out.

use std::borrow::Cow;
use std::collections::HashSet;

use aho_corasick::{AhoCorasick, BuildError};

use super::python_text::is_space;

// Unicode sets these aside for a program's own use, and neither is white space or has a case.
const BREAK: char = '\u{fdd0}';
/// Stands before a `BREAK` or an `ESCAPE` that the client really wrote.
const ESCAPE: char = '\u{fdd1}';

/// Whose words a text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    Client,
    /// An earlier answer. A model shows markers such as `<think>` as text, so there they stand for
    /// the tokens that it drew, and templates look for them. It never shows a special token.
    Model,
}

pub(crate) struct Shield {
    controls: AhoCorasick,
    is_special: Vec<bool>,
    /// The two parts of every way to cut a control token.
    heads: HashSet<String>,
    tails: HashSet<String>,
    longest: usize,
}

impl Shield {
    /// Takes each control token's text, of two characters or more, and whether it is special.
    pub fn new(controls: &[(&str, bool)]) -> Result<Self, BuildError> {
        let texts = || controls.iter().map(|&(text, _)| text);
        let cuts =
            texts().flat_map(|text| text.char_indices().skip(1).map(|(at, _)| text.split_at(at)));
        let (heads, tails) = cuts.map(|(head, tail)| (head.to_owned(), tail.to_owned())).unzip();
        Ok(Self {
            controls: AhoCorasick::new(texts())?,
            is_special: controls.iter().map(|&(_, special)| special).collect(),
            heads,
            tails,
            longest: texts().map(str::len).max().unwrap_or(0),
        })
    }

    pub fn protect(&self, text: &str, author: Author) -> String {
        let after_first = |at: usize| text.ceil_char_boundary(at + 1);
        let mut breaks: Vec<usize> = (self.controls.find_overlapping_iter(text))
            .filter(|found| author == Author::Client || self.is_special[found.pattern()])
            .map(|found| after_first(found.start()))
            .collect();

        // A template may trim the text and set it beside another, and halves must not join.
        let start = text.len() - text.trim_start_matches(is_space).len();
        let end = text.trim_end_matches(is_space).len();
        let within = |set: &HashSet<String>, from, to| {
            text.get(from..to).is_some_and(|part| set.contains(part))
        };
        let heads =
            (end.saturating_sub(self.longest)..end).filter(|&at| within(&self.heads, at, end));
        let tails = (start + 1..start + self.longest).filter(|&at| within(&self.tails, start, at));
        breaks.extend(heads.map(after_first));
        breaks.extend(tails.map(|at| text.floor_char_boundary(at - 1)));

        breaks.sort_unstable();
        breaks.dedup();
        let mut protected = String::with_capacity(text.len() + breaks.len() * BREAK.len_utf8());
        let mut breaks = breaks.into_iter().peekable();
        for (at, character) in text.char_indices() {
            protected.extend(breaks.next_if_eq(&at).map(|_| BREAK));
            protected.extend(is_mark(character).then_some(ESCAPE));
            protected.push(character);
        }
        protected.extend(breaks.next().map(|_| BREAK));
        protected
    }
}

pub(crate) fn is_mark(character: char) -> bool {
    character == BREAK || character == ESCAPE
}

/// For text in which the client may write control tokens: only the marks themselves are hidden.
pub(crate) fn unshielded(text: &str) -> String {
    text.chars().flat_map(|c| is_mark(c).then_some(ESCAPE).into_iter().chain([c])).collect()
}

/// Undoes [`Shield::protect`].
pub(crate) fn restore(text: &str) -> Cow<'_, str> {
    if !text.contains([BREAK, ESCAPE]) {
        return text.into();
    }
    let mut restored = String::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            BREAK => {}
            ESCAPE => restored.extend(characters.next()),
            _ => restored.push(character),
        }
    }
    restored.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_run_of_fragments_spells_a_control_token_and_each_comes_back_unchanged() {
        let controls = [("<|end|>", true), ("<｜é｜>", true), ("<think>", false)];
        let shield = Shield::new(&controls).unwrap();
        let fragments =
            ["", " ", "<", "<|e", "nd|>", ">", "<｜é", "｜>", "think>", "\u{fdd0}", "\u{fdd1}"];
        let texts: Vec<String> =
            fragments.iter().flat_map(|a| fragments.map(|b| format!("{a}{b}"))).collect();
        for first in &texts {
            let protected = shield.protect(first, Author::Client);
            assert_eq!(restore(&protected), *first);
            for second in &texts {
                let second = shield.protect(second, Author::Client);
                let joined = format!("<{}{}>", protected.trim(), second.trim());
                assert!(controls.iter().all(|(text, _)| !joined.contains(text)), "{joined:?}");
            }
        }
    }
}
