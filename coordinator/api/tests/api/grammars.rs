//! Grammars, as llguidance itself judges them.

use std::sync::Arc;

use lazaret_api::FinishReason;
use lazaret_proto::grammar::Source;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};

use crate::families::{Answer, END, FAMILIES, Family, with_tools};
use crate::sample::{Dice, Sample, says};

struct Judge<'a> {
    sample: &'a Sample,
    matcher: Matcher,
    lark: String,
}

impl<'a> Judge<'a> {
    fn new(sample: &'a Sample, fields: Value) -> Self {
        let grammar = sample.prepare(fields).unwrap().tokens.grammar.unwrap();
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

    fn allows(&self, said: &str) -> bool {
        let mut matcher = self.matcher.clone();
        self.sample.encode(&format!("{said}{END}")).into_iter().all(|token| {
            let is_allowed = matcher.compute_mask_or_eos().unwrap().is_allowed(token);
            is_allowed && (matcher.is_stopped() || matcher.consume_token(token).is_ok())
        })
    }

    fn holds(&self, allowed: &[&str], forbidden: &[&str]) {
        allowed.iter().for_each(|said| assert!(self.allows(said), "{said:?} in\n{}", self.lark));
        forbidden.iter().for_each(|said| assert!(!self.allows(said), "{said:?} in\n{}", self.lark));
    }
}

fn each_model() -> impl Iterator<Item = (Family, Sample)> {
    FAMILIES.into_iter().flat_map(|family| [(family, family.sample()), (family, family.spelt())])
}

fn format(schema: Value) -> Value {
    json!({ "response_format": { "type": "json_schema", "json_schema": { "name": "n", "schema": schema } } })
}

#[test]
fn tool_choice_is_enforced_in_every_family() {
    for (family, sample) in each_model() {
        let (one, two) = (family.writes(&["x"]), family.writes(&["x", "y"]));
        let (wrong_key, wrong_tool) = (one.replace("code", "cod"), one.replace("run", "ran"));
        let judge = |choice, strict| {
            Judge::new(&sample, with_tools(json!({ "tool_choice": choice }), strict))
        };
        let named = |name| json!({ "type": "function", "function": { "name": name } });
        judge(json!("required"), false).holds(&[&one, &two], &["", "Hi", &wrong_key, &wrong_tool]);
        judge(named("run"), false).holds(&[&one], &[&two, "Hi"]);
        judge(named("rest"), false).holds(&[], &[&one]);
        judge(json!("none"), false).holds(&["", "Hi {", r#"{"a": 1}"#], &[&one]);
        judge(json!("auto"), true)
            .holds(&["", "Hi", r#"{"a": 1}"#, &one, &two], &[&wrong_key, &wrong_tool]);
        let only = json!({ "mode": "auto", "tools": [named("rest")] });
        judge(json!({ "type": "allowed_tools", "allowed_tools": only }), false)
            .holds(&["Hi"], &[&one]);
    }
}

#[test]
fn tools_that_are_neither_strict_nor_forced_need_no_grammar() {
    let prepared = Family::Hermes.sample().prepare(with_tools(json!({}), false)).unwrap();
    assert_eq!(prepared.tokens.grammar, None);
}

#[test]
fn with_a_format_and_tools_the_answer_is_either() {
    for (family, sample) in each_model() {
        let fields = with_tools(json!({ "response_format": { "type": "json_object" } }), false);
        let object = r#"{"a": "<function=run>"}"#;
        Judge::new(&sample, fields.clone()).holds(&[object, &family.writes(&["x"])], &["Hi", "[]"]);
        assert_eq!(Answer::to(&sample, fields, object).text, object);
    }
}

#[test]
fn a_schema_applies_only_after_the_reasoning() {
    let spelt = Sample::byte_level("a{{ '[THINK]' if must_think }}");
    for (sample, open, close) in
        [(Family::Hermes.sample(), "<think>", "</think>"), (spelt, "[THINK]", "[/THINK]")]
    {
        let mut fields = format(json!({ "type": "integer" }));
        let (rest, unclosed) = (format!("so {{\n{close}\n\n12"), format!("{open}12"));
        let (whole, wordy) = (format!("{open}{rest}"), format!("{open}{close}twelve"));
        Judge::new(&sample, fields.clone()).holds(&["12", &whole], &["so", &unclosed, &wordy]);
        fields["chat_template_kwargs"] = json!({ "must_think": true });
        Judge::new(&sample, fields).holds(&[&rest], &["12"]);
    }
    let (sample, call) = (Family::Hermes.spelt(), Family::Hermes.writes(&["x"]));
    let said = format!("<think><tool_call>no</think>\n\nFirst:\n{call}");
    Judge::new(&sample, with_tools(json!({}), true)).holds(&[&said], &[&said.replace("code", "c")]);
    let mut off = format(json!({ "type": "integer" }));
    off["reasoning_effort"] = "none".into();
    Judge::new(&sample, off).holds(&["12"], &["<think></think>12"]);
}

#[test]
fn a_format_cannot_go_on_from_text_that_it_has_not_seen() {
    let mut fields = format(json!({}));
    fields["messages"] = json!([says("user", "Hi"), says("assistant", "{")]);
    assert_eq!(Family::Hermes.sample().refusal(fields).param.as_deref(), Some("messages"));
}

#[test]
fn whatever_a_grammar_allows_is_parsed_as_calls_that_fit_their_schemas() {
    let fields =
        with_tools(json!({ "tool_choice": "required", "reasoning_effort": "none", "n": 8 }), true);
    for (family, sample) in each_model() {
        let (judge, mut dice) = (Judge::new(&sample, fields.clone()), Dice(1));
        // Left to chance, a string would never end.
        let closers = sample.encode("\"\n</parameter>");
        for transcriber in sample.prepare(fields.clone()).unwrap().transcribers {
            let (mut matcher, mut tokens) = (judge.matcher.clone(), Vec::new());
            let mut closing = closers.iter().cycle();
            while tokens.last() != Some(&sample.card.end_tokens[0]) {
                let allowed = matcher.compute_mask_or_eos().unwrap().to_list();
                let closer =
                    closing.next().filter(|token| allowed.len() > 50 && allowed.contains(token));
                tokens.push(*closer.unwrap_or_else(|| dice.pick(&allowed)));
                assert!(
                    matcher.is_stopped() || matcher.consume_token(tokens[tokens.len() - 1]).is_ok()
                );
            }
            let (answer, said) = (Answer::of(transcriber, &tokens), sample.decode(&tokens));
            assert_eq!(
                (&*answer.text, &answer.reason),
                ("", &Some(FinishReason::ToolCalls)),
                "{said}"
            );
            for call in
                answer.parsed().as_array().unwrap().iter().filter(|call| call["rest"] != json!({}))
            {
                let fits = |(key, value): (&String, &Value)| match key.as_str() {
                    "code" => value.is_string(),
                    "loud" => value.is_boolean(),
                    "mode" => value == "1" || value == "10",
                    "pin" => value.as_str().is_some_and(|pin| pin.len() == 2),
                    "sizes" => value.as_array().is_some_and(|all| all.iter().all(Value::is_number)),
                    _ => key == "tag" && (value.is_string() || value.is_null()),
                };
                let arguments = call["run"].as_object().unwrap();
                assert!(
                    arguments.contains_key("code") && arguments.iter().all(fits),
                    "{family:?}: {said}"
                );
            }
        }
    }
}
