//! A model's tokens as bytes, to find those that a stream leaves out and to follow grammars.

use std::collections::HashMap;

use lazaret_backend::TokenId;
use lazaret_engine::Request;
use lazaret_grammar::{Compiler, Grammar, GrammarError, Guide, Tokenizer};

use crate::marks::Mark;

/// The search for a longer run would cost more than drawing its tokens again.
const LONGEST_GAP: usize = 12;

pub(crate) struct Lexicon {
    spellings: Vec<Vec<u8>>,
    /// Only a token that is not whole text by itself can leave a text inside a character.
    fragments: HashMap<Vec<u8>, TokenId>,
    /// A token of plain letters.
    pub whole: TokenId,
    compiler: Compiler,
}

impl Lexicon {
    pub fn new(compiler: Compiler) -> Result<Self, GrammarError> {
        let spelt = Self::of(compiler.tokenizer().spellings()?);
        Ok(Self { compiler, ..spelt })
    }

    fn of(spellings: Vec<Vec<u8>>) -> Self {
        let tokens = || spellings.iter().zip((0..).map(TokenId));
        let fragments = tokens().filter(|(bytes, _)| str::from_utf8(bytes).is_err());
        let is_letters =
            |bytes: &[u8]| bytes.first().is_some_and(u8::is_ascii_alphabetic) && bytes.is_ascii();
        Self {
            fragments: fragments.map(|(bytes, token)| (bytes.clone(), token)).collect(),
            whole: tokens().find(|(bytes, _)| is_letters(bytes)).map_or(TokenId(0), |it| it.1),
            spellings,
            compiler: Tokenizer::default().into(),
        }
    }

    pub fn len(&self) -> usize {
        self.spellings.len()
    }

    fn spell<'a>(&self, tokens: impl IntoIterator<Item = &'a TokenId>) -> Vec<u8> {
        let spelling = |token: &TokenId| self.spellings.get(token.0 as usize);
        tokens.into_iter().filter_map(spelling).flatten().copied().collect()
    }

    /// The marks of a fault that the request's own text holds.
    pub fn quotations(&self, request: &Request) -> Vec<Mark> {
        Mark::all_in(&self.spell(request.prompt.iter().chain(&request.generated)))
    }

    /// A request of the lane's own, with a prompt of this length.
    pub fn control(&self, length: usize) -> Request {
        Request { ignores_logprobs: true, ..Request::new(vec![self.whole; length], 2) }
    }

    pub fn guide(&self, grammar: Grammar) -> Result<Guide, GrammarError> {
        self.compiler.guide(grammar)
    }

    /// The `count` tokens before `last` that make `text` with it, each of which ends inside a
    /// character. None if the text does not say: the server has replaced bytes that are not UTF-8.
    pub fn omitted(&self, text: &str, count: usize, last: TokenId) -> Option<Vec<TokenId>> {
        let end = text.as_bytes().strip_suffix(&self.spell([&last])[..])?.len();
        if count > LONGEST_GAP || text.contains(char::REPLACEMENT_CHARACTER) {
            return None;
        }
        self.split(text, 0, end, count)
    }

    /// Of two ways to spell it, the one that starts with the longer token, as a tokenizer's would.
    fn split(&self, text: &str, start: usize, end: usize, count: usize) -> Option<Vec<TokenId>> {
        if count == 0 {
            return (start == end).then(Vec::new);
        }
        (start + 1..=end).rev().filter(|&cut| !text.is_char_boundary(cut)).find_map(|cut| {
            let &token = self.fragments.get(&text.as_bytes()[start..cut])?;
            Some([vec![token], self.split(text, cut, end, count - 1)?].concat())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each byte is the token of its value, and the others follow from 256.
    fn omitted(text: &str, count: usize, last: u32) -> Option<Vec<u32>> {
        let longer: [&[u8]; 3] = [b"\xf0\x9f", b" \xe4\xb8", b"\xad\xe6"];
        let spellings = (0..=255).map(|byte| vec![byte]).chain(longer.map(<[u8]>::to_vec));
        let found = Lexicon::of(spellings.collect()).omitted(text, count, TokenId(last))?;
        Some(found.iter().map(|token| token.0).collect())
    }

    #[test]
    fn the_tokens_inside_cjk_and_emoji_are_found_from_the_text_and_their_number() {
        assert_eq!(omitted("中", 2, 0xad).unwrap(), [0xe4, 0xb8]);
        assert_eq!(omitted("😀", 3, 0x80).unwrap(), [0xf0, 0x9f, 0x98]);
        assert_eq!(omitted("😀", 2, 0x80).unwrap(), [256, 0x98]);
        assert_eq!(omitted(" 中文", 3, 0x87).unwrap(), [257, 258, 0x96]);
    }

    #[test]
    fn a_text_that_has_lost_its_bytes_or_does_not_fit_the_number_gives_none() {
        assert_eq!(omitted("\u{fffd}", 2, 0xbd), None);
        assert_eq!(omitted("中", 1, 0xae), None);
        assert_eq!(omitted("中", 3, 0xad), None);
    }
}
