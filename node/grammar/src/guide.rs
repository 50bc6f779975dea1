//! One answer's way through its grammar.

use anyhow::{Context, ensure};
use lazaret_backend::{Mask, TokenId};
use llguidance::Matcher;
use llguidance::api::TopLevelGrammar;
use serde_json::{Value, json};

use crate::{Grammar, GrammarError, Vocabulary, contained};

const LARGEST_GRAMMAR: usize = 4 << 20;

/// Room to indent. With no bound, a model that may not say what it wants to pads for ever.
const WHITE_SPACE: &str = r"[ \n\t]{1,20}";

pub struct Guide {
    matcher: Matcher,
    vocab: usize,
}

impl Guide {
    pub fn new(vocabulary: &Vocabulary, grammar: Grammar) -> Result<Self, GrammarError> {
        contained(|| {
            let parser = vocabulary.factory.create_parser(source(&grammar)?)?;
            Ok(Self { matcher: Matcher::new(Ok(parser)), vocab: vocabulary.size })
        })
    }

    /// Moves past `tokens`, and says what may follow them.
    pub fn advance(&mut self, tokens: &[TokenId]) -> Result<Mask, GrammarError> {
        contained(|| {
            for token in tokens {
                self.matcher.consume_token(token.0)?;
            }
            let allowed = self.matcher.compute_mask_or_eos()?;
            Mask::new(allowed.as_slice(), self.vocab).context("no token can continue the answer")
        })
    }
}

impl Clone for Guide {
    /// A matcher's own `clone` shares its lexer, and with it a lock and the limit on its states.
    fn clone(&self) -> Self {
        Self { matcher: self.matcher.deep_clone(), vocab: self.vocab }
    }
}

pub(crate) fn source(grammar: &Grammar) -> anyhow::Result<TopLevelGrammar> {
    let (Grammar::JsonSchema(text) | Grammar::Lark(text)) = grammar;
    ensure!(text.len() <= LARGEST_GRAMMAR, "it is longer than {LARGEST_GRAMMAR} bytes");
    Ok(match grammar {
        Grammar::JsonSchema(_) => TopLevelGrammar::from_json_schema(schema(text)?),
        Grammar::Lark(_) => TopLevelGrammar::from_lark(text.clone()),
    })
}

fn schema(text: &str) -> anyhow::Result<Value> {
    let mut schema = match serde_json::from_str(text).context("the schema is not JSON")? {
        Value::Bool(true) => json!({}),
        schema => schema,
    };
    if let Some(root) = schema.as_object_mut() {
        let options = || json!({ "whitespace_pattern": WHITE_SPACE, "coerce_one_of": true });
        root.entry("x-guidance").or_insert_with(options);
    }
    Ok(schema)
}
