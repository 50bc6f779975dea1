//! Grammars over a small vocabulary: every byte, a few words, some tags and some padding.
#![allow(clippy::unwrap_used, reason = "tests")]

use std::time::Duration;

use lazaret_backend::{Mask, Sampling, TokenId};
use lazaret_grammar::{Grammar, Guide, Guides, Task, Tokenizer, Vocabulary};
use serde_json::{Map, Value, json};

const WORDS: [&str; 4] = ["▁yes", "\":", "\"}", "true"];
const END: TokenId = TokenId(260);
const OTHER_END: TokenId = TokenId(261);
const THOUGHT: TokenId = TokenId(262);
const INDENT: TokenId = TokenId(263);
const VOCAB: usize = 270;

fn tokenizer() -> Tokenizer {
    let texts = (0..256).map(|byte| format!("<0x{byte:02X}>")).chain(WORDS.map(String::from));
    let vocab: Map<_, _> = texts.zip((0..).map(Value::from)).collect();
    let added = [(END, "</s>"), (OTHER_END, "<|end|>"), (THOUGHT, "</think>"), (INDENT, "  ")]
        .map(|(id, text)| json!({ "id": id, "content": text, "special": id == END }));
    let decoder = json!({ "type": "Metaspace" });
    let json = json!({ "model": { "vocab": vocab }, "added_tokens": added, "decoder": decoder });
    Tokenizer { json: json.to_string(), end_tokens: vec![END, OTHER_END], vocab: VOCAB }
}

fn guide(grammar: &Grammar) -> Guide {
    Guide::new(&Vocabulary::new(&tokenizer()).unwrap(), grammar.clone()).unwrap()
}

fn schema(schema: Value) -> Grammar {
    Grammar::JsonSchema(schema.to_string())
}

fn bytes(text: &str) -> Vec<TokenId> {
    text.bytes().map(|byte| TokenId(byte.into())).collect()
}

fn allowed(mask: &Mask) -> Vec<TokenId> {
    (0..VOCAB as u32).map(TokenId).filter(|&token| mask.allows(token)).collect()
}

#[test]
fn an_answer_may_end_only_where_its_grammar_is_matched() {
    let mut guide = guide(&Grammar::Lark(r#"start: "a" " yes"?"#.into()));
    assert_eq!(allowed(&guide.advance(&[]).unwrap()), bytes("a"));
    let after = allowed(&guide.advance(&bytes("a")).unwrap());
    assert_eq!(after, [TokenId(32), TokenId(256), END, OTHER_END]);
    assert_eq!(allowed(&guide.advance(&[TokenId(256)]).unwrap()), [END, OTHER_END]);
}

#[test]
fn tags_and_padding_are_no_part_of_a_string_but_added_white_space_is() {
    let mask = guide(&schema(json!({ "type": "string" }))).advance(&bytes("\"a")).unwrap();
    assert_eq!(allowed(&mask).split(|token| token.0 < 260).next_back().unwrap(), [INDENT]);
}

#[test]
fn a_schema_can_wait_for_the_end_of_thinking() {
    let lark = "start: TEXT <[262]> body\nTEXT: /(?s:.*)/\nbody: %json {\"type\": \"null\"}";
    let mut guide = guide(&Grammar::Lark(lark.into()));
    let thinking = guide.advance(&bytes("null\n</think>")).unwrap();
    assert!(thinking.allows(THOUGHT) && thinking.allows(TokenId(256)) && !thinking.allows(END));
    assert_eq!(allowed(&guide.advance(&[THOUGHT]).unwrap()), bytes("n"));
}

#[test]
fn white_space_between_values_comes_to_an_end() {
    let mut guide = guide(&schema(json!({ "type": "object" })));
    assert!(guide.advance(&bytes("{\n  ")).unwrap().allows(TokenId(32)));
    assert!(!guide.advance(&bytes(&" ".repeat(17))).unwrap().allows(TokenId(32)));
}

#[test]
fn a_replayed_answer_gets_the_mask_that_it_had() {
    let item = json!({ "anyOf": [{ "type": "boolean" }, { "type": "string", "maxLength": 3 }] });
    let grammar = schema(json!({ "type": "array", "items": item, "minItems": 6 }));
    let (mut first, mut answer) = (guide(&grammar), Vec::new());
    let mut mask = first.advance(&[]).unwrap();
    while !mask.allows(END) && answer.len() < 60 {
        let choices = allowed(&mask);
        let token = choices[Sampling::GREEDY.random_bits(answer.len()) as usize % choices.len()];
        answer.push(token);
        mask = first.advance(&[token]).unwrap();
        assert_eq!(guide(&grammar).advance(&answer).unwrap(), mask);
    }
    assert!(answer.len() > 12);
}

#[test]
fn what_cannot_be_enforced_is_refused_briefly_and_with_its_cause() {
    let chain: String = (0..100).map(|n| format!("r{n}: \"a\" r{}\n", n + 1)).collect();
    let cases = [
        (Grammar::JsonSchema("{".into()), "", "not JSON"),
        (schema(json!(false)), "", "nsatisfiable"),
        (schema(json!({ "type": "string", "minLength": 3, "maxLength": 2 })), "", "minLength"),
        (schema(json!({ "type": "array", "uniqueItems": true })), "", "uniqueItems"),
        (schema(json!({ "$ref": "other.json" })), "", "other.json"),
        (schema(json!({ "pattern": "(".repeat(1000) })), "", "regex"),
        (Grammar::Lark("start: <[999]>".into()), "", "999"),
        (Grammar::Lark(format!("start: r0\n{chain}")), "", "r100"),
        (Grammar::Lark(" ".repeat(5 << 20)), "", "longer than"),
        (schema(json!({ "type": "null" })), "nil", "grammar"),
    ];
    let mut guides = Guides::new(tokenizer());
    for (id, (grammar, generated, cause)) in cases.into_iter().enumerate() {
        guides.start(id, Task::Compile(grammar, bytes(generated)));
        let error = guides.next(Duration::MAX).unwrap().1.unwrap_err().to_string();
        assert!(error.contains(cause) && error.len() < 600, "{cause}: {error}");
    }
}

#[test]
fn a_model_with_no_end_token_or_a_broken_tokenizer_takes_no_grammar() {
    let error = |tokenizer| Vocabulary::new(&tokenizer).err().unwrap().to_string();
    assert!(error(Tokenizer { end_tokens: Vec::new(), ..tokenizer() }).contains("ends an answer"));
    assert!(error(Tokenizer { json: "[]".into(), ..tokenizer() }).contains("tokenizer"));
}

#[test]
fn requests_with_the_same_grammar_each_start_it_afresh() {
    let mut guides = Guides::new(tokenizer());
    for (id, (generated, next)) in [("a", "b"), ("", "a"), ("ab", "c")].into_iter().enumerate() {
        guides.start(id, Task::Compile(Grammar::Lark(r#"start: "abc""#.into()), bytes(generated)));
        assert_eq!(allowed(&guides.next(Duration::MAX).unwrap().1.unwrap()), bytes(next));
    }
}

#[test]
fn the_mask_of_a_forgotten_request_never_reaches_the_next_with_its_id() {
    let mut guides = Guides::new(tokenizer());
    let only = |text: &str| Task::Compile(Grammar::Lark(format!("start: {text:?}")), Vec::new());
    guides.start(1, only("a"));
    guides.start(1, Task::Forget);
    assert!(!guides.is_busy());
    guides.start(1, only("b"));
    assert_eq!(allowed(&guides.next(Duration::MAX).unwrap().1.unwrap()), bytes("b"));
    assert!(guides.next(Duration::MAX).is_none());
}
