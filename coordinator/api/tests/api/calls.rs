use std::collections::BTreeSet;

use lazaret_api::{Event, FinishReason};
use serde_json::{Value, json};

use crate::families::{Answer, END, FAMILIES, Family, events, with_tools};
use crate::sample::{CHATML, Dice, Sample, says};

fn hear(family: Family, said: &str) -> Answer {
    Answer::to(&family.sample(), with_tools(json!({}), false), &format!("{said}{END}"))
}

#[test]
fn each_family_makes_parallel_calls() {
    let tricky = "a \"}\" \\ </tool_call> [TOOL_CALLS] 漢";
    for family in FAMILIES {
        let answer = hear(family, &family.writes(&["1", tricky]));
        assert_eq!(
            answer.parsed(),
            json!([{ "run": { "code": "1" } }, { "run": { "code": tricky } }])
        );
        assert_eq!(
            (&*answer.text, answer.reason),
            ("", Some(FinishReason::ToolCalls)),
            "{family:?}"
        );
    }
}

#[test]
fn text_before_a_call_is_kept_without_the_space_between() {
    for family in FAMILIES {
        let tag = if family == Family::Llama { "<|python_tag|>" } else { "" };
        let answer = hear(family, &format!("I will  look.\n\n{tag}{}\n", family.writes(&["1"])));
        assert_eq!((&*answer.text, answer.calls.len()), ("I will  look.", 1), "{family:?}");
    }
}

#[test]
fn the_forms_that_models_slip_into_are_calls_too() {
    let (run, rest) = (json!([{ "run": { "code": "x" } }]), json!([{ "rest": {} }]));
    for (family, said, expected) in [
        (
            Family::Hermes,
            r#"<tool_call>{"arguments": {"code": "x"}, "name": "run"}</tool_call>"#,
            &run,
        ),
        (Family::Hermes, r#"<tool_call>{"name": "run", "arguments": "{\"code\": \"x\"}"}"#, &run),
        (Family::Hermes, r#"<tool_call>{"name": "rest"}</tool_call>"#, &rest),
        (
            Family::Tags,
            "<function=run>\n<parameter=code>\nx\n</parameter>\n</function>\n</tool_call>",
            &run,
        ),
        (Family::Tags, "<tool_call><function=run><parameter=code>x\n", &run),
        (
            Family::Llama,
            r#"<|python_tag|>{"type": "function", "name": "run", "parameters": {"code": "x"}}"#,
            &run,
        ),
        (
            Family::Mistral,
            r#"[TOOL_CALLS] [{"name": "run", "arguments": {"code": "x"}, "id": "a"}]"#,
            &run,
        ),
        (Family::MistralNamed, r#"[TOOL_CALLS]run[CALL_ID]abcdefghi[ARGS]{"code": "x"}"#, &run),
        (Family::MistralNamed, "[TOOL_CALLS]rest{}", &rest),
    ] {
        let answer = hear(family, said);
        assert_eq!((&answer.parsed(), &*answer.text), (expected, ""), "{said}");
    }
}

#[test]
fn what_only_looks_like_a_call_stays_text() {
    for (family, said) in [
        (Family::Hermes, " Write <tool_call> first, as in <tool_call>{\"a\": 1}. <tool_ \n"),
        (Family::Tags, "Write <function=a b> or <tool_call> x"),
        (Family::Llama, r#"{"name": "Ada", "born": 1815}"#),
        (Family::Llama, r#" {"answer": {"name": "run"}}"#),
    ] {
        let answer = hear(family, said);
        assert_eq!((&*answer.text, answer.reason), (said, Some(FinishReason::EndToken)));
    }
}

#[test]
fn parameters_in_tags_are_typed_by_the_schema_and_keep_their_white_space() {
    let code = "    if x:\n\t\"y\"  \n";
    for (key, written, expected) in [
        ("code", "007", json!("007")),
        ("code", "true", json!("true")),
        ("code", code, json!(code)),
        ("code", "", json!("")),
        ("loud", "True", json!(true)),
        ("mode", "10", json!("10")),
        ("sizes", "[1, 2]", json!([1, 2])),
        ("sizes", "many", json!("many")),
        ("tag", "12", json!("12")),
        ("tag", "null", Value::Null),
        ("unlisted", "1.5", json!(1.5)),
    ] {
        let said =
            format!("<function=run>\n<parameter={key}>\n{written}\n</parameter>\n</function>");
        assert_eq!(hear(Family::Tags, &said).parsed(), json!([{ "run": { key: expected } }]));
    }
}

#[test]
fn a_call_cut_short_ends_for_length_and_its_arguments_have_come_as_they_were_written() {
    for family in FAMILIES {
        let (sample, whole) = (family.sample(), family.writes(&["wxyz"]));
        let tokens = sample.encode(&whole[..whole.find("xyz").unwrap() + 2]);
        let mut each = sample.prepare(with_tools(json!({ "n": 2 }), false)).unwrap().transcribers;
        let answer = Answer::of(each.remove(0), &tokens);
        assert_eq!(answer.calls, [("run".into(), r#"{"code": "wxy"#.into())]);
        assert_eq!(answer.reason, Some(FinishReason::Length));
        let last = Event::Arguments { choice: 1, index: 0, text: "y".into() };
        assert!(events(each.remove(0), &tokens).contains(&last));
    }
}

#[test]
fn without_parallel_calls_the_answer_ends_at_the_second() {
    for family in FAMILIES {
        let fields = with_tools(json!({ "parallel_tool_calls": false }), false);
        let answer = Answer::to(&family.sample(), fields, &family.writes(&["1", "2"]));
        assert_eq!(answer.parsed(), json!([{ "run": { "code": "1" } }]));
        assert_eq!(answer.reason, Some(FinishReason::ToolCalls));
    }
}

fn history(id: &str) -> Value {
    let call = json!({ "id": id, "function": { "name": "run", "arguments": r#"{"code":"x"}"# } });
    let turns = json!([
        says("user", "Go"),
        { "role": "assistant", "content": null, "tool_calls": [call] },
        { "role": "tool", "content": "done", "tool_call_id": id },
    ]);
    with_tools(json!({ "messages": turns }), false)
}

#[test]
fn mistral_gets_ids_of_nine_characters_that_still_pair_up() {
    let sample = Family::Mistral.sample();
    let prompt = sample.decode(&sample.prepare(history("call_1")).unwrap().tokens.prompt);
    let id = &prompt.split_once(r#""id": ""#).unwrap().1[..9];
    assert!(prompt.ends_with(&format!("done for {id}[/TOOL_RESULTS]")), "{prompt}");
}

#[test]
fn a_template_with_no_place_for_tools_has_them_written_into_its_messages() {
    let sample = Sample { context: 10_000, ..Sample::byte_level(CHATML) };
    let prompt = sample.decode(&sample.prepare(history("a")).unwrap().tokens.prompt);
    let call = Family::Hermes.writes(&["x"]);
    for part in [r#"{"name": "rest"}"#, &call, "user\n<tool_response>\ndone\n"] {
        assert!(prompt.contains(part), "{prompt}");
    }
    assert_eq!(Answer::to(&sample, history("a"), &call).calls.len(), 1);
}

#[test]
fn a_model_with_a_separate_template_for_tools_uses_it_only_for_them() {
    let mut sample = Family::Tags.sample();
    sample.card.tool_chat_template = sample.card.chat_template.replace("plain".into());
    let prompt = |fields| sample.decode(&sample.prepare(fields).unwrap().tokens.prompt);
    assert_eq!(prompt(json!({})), "plain");
    assert!(prompt(history("a")).contains("<function=run>"));
}

#[test]
fn a_tools_description_makes_no_control_token() {
    let sample = Family::Hermes.sample();
    let count = |about: &str| {
        let tools = json!([{ "function": { "name": "f", "description": about } }]);
        sample.count(END, &sample.prepare(json!({ "tools": tools })).unwrap().tokens.prompt)
    };
    assert_eq!(count(END), count("x"));
}

/// Whole calls and shreds of them, in any order, cut into tokens at random.
#[test]
fn the_parsers_give_the_same_result_however_their_input_is_cut() {
    let shreds = "<think>|</think>|<tool_call>|</tool_call>|<function=run>|</function>|<parameter=code>|\
        </parameter>|[TOOL_CALLS]|[ARGS]|{\"name\": \"run\"|, \"arguments\": |{|}|[|]|\"|\\|<|\n| |é|run|STOP|ST";
    let shreds: Vec<_> = shreds.split('|').collect();
    for (family, seed) in
        FAMILIES.into_iter().flat_map(|family| (0..12).map(move |seed| (family, seed)))
    {
        let (mut dice, call) = (Dice(seed), family.writes(&["漢 \"x\"\n", "y"]));
        let mut said = String::from(["", "<think>\nhm </think>\n\n", &call][seed as usize % 3]);
        for _ in 0..16 {
            said += if dice.below(12) == 0 { &call } else { *dice.pick(&shreds) };
        }
        let characters: Vec<_> = said.chars().collect();
        let cuts: Vec<Vec<String>> = (1..8)
            .map(|longest| {
                let mut rest = &characters[..];
                let piece =
                    || rest.split_off(..rest.len().clamp(1, 1 + dice.below(longest * longest)));
                std::iter::from_fn(piece).map(String::from_iter).collect()
            })
            .chain([vec![said.clone()]])
            .collect();
        let pieces: BTreeSet<_> = cuts.iter().flatten().map(String::as_str).collect();
        let sample = family.spelt().with_tokens(pieces, false);
        let fields = with_tools(json!({ "n": cuts.len(), "stop": "STOP" }), false);
        let ending = sample.judge.token_to_id(END).filter(|_| seed % 2 == 0);
        let transcribers = sample.prepare(fields).unwrap().transcribers;
        let mut answers = cuts.iter().zip(transcribers).map(|(cut, transcriber)| {
            let tokens = cut.iter().map(|piece| sample.judge.token_to_id(piece).unwrap());
            Answer::of(transcriber, &tokens.chain(ending).collect::<Vec<_>>())
        });
        let first = answers.next().unwrap();
        answers.for_each(|other| assert_eq!(other, first, "{family:?}, seed {seed}: {said:?}"));
    }
}
