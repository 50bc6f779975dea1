//! The grammars of formats, calls and reasoning.

use lazaret_api::{FinishReason, Prepared, anthropic};
use serde_json::{Value, json};

use crate::families::{Answer, Family, with_tools};
use crate::judge::{Judge, each_model};
use crate::sample::{Dice, Sample, says};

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

/// `fields` are laid over a request to Anthropic's route.
fn with_budget(sample: &Sample, budget: u32, mut fields: Value) -> Prepared {
    fields["model"] = "m".into();
    fields["messages"] = json!([says("user", "Hi")]);
    fields["thinking"] = json!({ "type": "enabled", "budget_tokens": budget });
    let (request, _) = anthropic::read_messages(fields.to_string().as_bytes()).unwrap();
    sample.prepare_all(request).unwrap().remove(0)
}

#[test]
fn reasoning_must_end_at_its_budget_and_what_follows_is_free() {
    let tools = json!({ "tools": [{ "name": "run" }] });
    for sample in [Family::Hermes.sample(), Family::Hermes.spelt()] {
        let call = Family::Hermes.writes(&["not in its schema"]);
        let then_a_call = format!("<think>123</think>\n\nAnd at length:\n{call}");
        Judge::of(&sample, with_budget(&sample, 3, tools.clone())).holds(
            &["", "No thought at all", "<think></think>", &then_a_call, &call],
            &[
                "<think>1234</think>",
                "<think>1234",
                "<think>1",
                "<think>1</think><think>1234</think>",
            ],
        );
        // Each "abc" is one token.
        Judge::of(&sample, with_budget(&sample, 2, json!({})))
            .holds(&["<think>abcabc</think>Hi"], &["<think>abcabcabc</think>Hi"]);
        Judge::of(&sample, with_budget(&sample, 0, json!({})))
            .holds(&["<think></think>Hi"], &["<think>1</think>Hi"]);
    }
}

#[test]
fn a_budget_holds_before_a_schema_and_where_the_tags_are_no_tokens() {
    let sample = Sample::byte_level("a{{ '[THINK]' if must_think }}");
    let mut fields = json!({ "output_format": { "schema": { "type": "integer" } } });
    Judge::of(&sample, with_budget(&sample, 3, fields.clone()))
        .holds(&["7", "[THINK]123[/THINK]7"], &["[THINK]1234[/THINK]7"]);
    fields["chat_template_kwargs"] = json!({ "must_think": true });
    Judge::of(&sample, with_budget(&sample, 10, fields))
        .holds(&["1[/THINK]7", "1234567890[/THINK]7"], &["1234567890+[/THINK]7", "1[/THINK]seven"]);
}

#[test]
fn a_budget_that_cannot_be_passed_needs_no_grammar() {
    let grammar = |sample: Sample, max_tokens: u32| {
        with_budget(&sample, 9, json!({ "max_tokens": max_tokens })).tokens.grammar
    };
    assert!(grammar(Family::Hermes.sample(), 11).is_some());
    assert_eq!(grammar(Family::Hermes.sample(), 10), None);
    assert_eq!(grammar(Family::Llama.sample(), 11), None);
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
