use lazaret_api::{Event, FinishReason};
use serde_json::{Value, json};

use crate::families::{Answer, END, Family, events, with_tools};
use crate::sample::says;

fn split(fields: Value, said: &str) -> [String; 2] {
    let answer = Answer::to(&Family::Hermes.sample(), fields, said);
    [answer.reasoning, answer.text]
}

#[test]
fn reasoning_is_parted_from_the_answer_only_at_its_start() {
    assert_eq!(
        split(json!({}), "<think>\na < b\n</think>\n\nYes </think>"),
        ["a < b", "Yes </think>"]
    );
    assert_eq!(split(json!({}), "Say <think>"), ["", "Say <think>"]);
    assert_eq!(split(json!({}), "<think>\n\n</think>\n\nNo"), ["", "No"]);
    assert_eq!(split(json!({}), "<think>cut </thi"), ["cut </thi", ""]);
}

#[test]
fn the_parser_starts_in_the_state_that_the_prompt_left() {
    let inside = json!({ "chat_template_kwargs": { "must_think": true } });
    assert_eq!(split(inside, "hm</think>Yes"), ["hm", "Yes"]);
    let off = json!({ "chat_template_kwargs": { "enable_thinking": false } });
    for off in [off, json!({ "reasoning_effort": "none" })] {
        assert_eq!(split(off, "<think>hm</think>"), ["", "<think>hm</think>"]);
    }
    let going_on = |begun| json!({ "messages": [says("user", "Hi"), says("assistant", begun)] });
    assert_eq!(split(going_on("<think>Let me"), " see</think>Yes"), [" see", "Yes"]);
    assert_eq!(split(going_on("Write"), " <think>"), ["", " <think>"]);
    assert_eq!(split(json!({ "messages": [says("user", "<think>")] }), "Yes"), ["", "Yes"]);
}

#[test]
fn stop_strings_and_tool_tags_count_only_after_the_reasoning() {
    let call = Family::Hermes.writes(&["1"]);
    let said = format!("<think>STOP {call}</think>a STOP b{END}");
    let answer =
        Answer::to(&Family::Hermes.sample(), with_tools(json!({ "stop": "STOP" }), false), &said);
    let reason = Some(FinishReason::StopString("STOP".into()));
    let reasoning = format!("STOP {call}");
    assert_eq!(answer, Answer { reasoning, text: "a ".into(), calls: Vec::new(), reason });
}

#[test]
fn reasoning_tokens_are_counted_and_have_log_probabilities() {
    let sample = Family::Hermes.sample();
    let transcriber = sample.prepare(json!({ "logprobs": true })).unwrap().transcribers.remove(0);
    let events = events(transcriber, &sample.encode("<think>hm</think>x"));
    let Some(Event::End(usage)) = events.last() else { panic!() };
    let scored = events.iter().map(|event| match event {
        Event::Text { logprobs, .. } => logprobs.len(),
        _ => 0,
    });
    assert_eq!((usage.reasoning_tokens, usage.completion_tokens, scored.sum()), (4, 5, 5_usize));
}
