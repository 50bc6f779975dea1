//! What a request's grammar allows, as llguidance itself judges it.

use std::sync::Arc;

use lazaret_api::Prepared;
use lazaret_proto::grammar::Source;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::Value;

use crate::families::{END, FAMILIES, Family};
use crate::sample::Sample;

pub struct Judge<'a> {
    sample: &'a Sample,
    pub matcher: Matcher,
    lark: String,
}

impl<'a> Judge<'a> {
    pub fn new(sample: &'a Sample, fields: Value) -> Self {
        Self::of(sample, sample.prepare(fields).unwrap())
    }

    pub fn of(sample: &'a Sample, prepared: Prepared) -> Self {
        let grammar = prepared.tokens.grammar.unwrap();
        let Some(Source::Lark(lark)) = grammar.source else { panic!() };
        let added = sample.judge.get_added_tokens_decoder();
        let count = sample.judge.get_vocab_size(true) as u32;
        // Tokens that are only part of a character are left out.
        let word = |id| match (added.get(&id), sample.decode(&[id])) {
            (Some(token), text) if !token.content.trim().is_empty() => {
                [b"\xff", text.as_bytes()].concat()
            }
            (_, text) if text.is_ascii() => text.into_bytes(),
            _ => Vec::new(),
        };
        let words: Vec<_> = (0..count).map(word).collect();
        let trie = TokTrie::from(&TokRxInfo::new(count, sample.encode(END)[0]), &words);
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&tokens).unwrap();
        let parser = factory.quiet().create_parser(TopLevelGrammar::from_lark(lark.clone()));
        let matcher = Matcher::new(parser);
        assert_eq!(matcher.get_error(), None, "{lark}");
        Self { sample, matcher, lark }
    }

    pub fn allows(&self, said: &str) -> bool {
        let mut matcher = self.matcher.clone();
        self.sample.encode(&format!("{said}{END}")).into_iter().all(|token| {
            let is_allowed = matcher.compute_mask_or_eos().unwrap().is_allowed(token);
            is_allowed && (matcher.is_stopped() || matcher.consume_token(token).is_ok())
        })
    }

    pub fn holds(&self, allowed: &[&str], forbidden: &[&str]) {
        allowed.iter().for_each(|said| assert!(self.allows(said), "{said:?} in\n{}", self.lark));
        forbidden.iter().for_each(|said| assert!(!self.allows(said), "{said:?} in\n{}", self.lark));
    }
}

pub fn each_model() -> impl Iterator<Item = (Family, Sample)> {
    FAMILIES.into_iter().flat_map(|family| [(family, family.sample()), (family, family.spelt())])
}
