use lazaret_api::{Event, FinishReason};
use lazaret_proto::Token;
use serde_json::{Value, json};

use crate::sample::{CHATML, Sample, says};

#[derive(Debug, Default)]
struct Heard {
    deltas: Vec<String>,
    logprob_bytes: Vec<Vec<u8>>,
    reasons: Vec<FinishReason>,
    tokens: u32,
}

fn hear(sample: &Sample, mut fields: Value, tokens: &[u32]) -> Heard {
    fields["logprobs"] = true.into();
    let mut transcriber = sample.prepare(fields).unwrap().transcribers.remove(0);
    let mut events = Vec::new();
    for &id in tokens {
        transcriber.push(&Token { id, ..Token::default() }, &mut events);
    }
    transcriber.end(&mut events);
    let mut heard = Heard { tokens: transcriber.usage().completion_tokens, ..Heard::default() };
    for event in events {
        match event {
            Event::Text { text, logprobs, .. } => {
                heard.deltas.push(text);
                heard.logprob_bytes.extend(logprobs.iter().map(|entry| entry.drawn.bytes.to_vec()));
            }
            Event::Finish { reason, .. } => heard.reasons.push(reason),
            other => panic!("{other:?}"),
        }
    }
    heard
}

fn hear_text(fields: Value, text: &str) -> Heard {
    let sample = Sample::byte_level(CHATML);
    hear(&sample, fields, &sample.encode(text))
}

#[test]
fn a_character_that_spans_tokens_comes_whole_and_logprobs_have_its_parts() {
    let heard = hear_text(json!({}), "🙂漢");
    assert_eq!(heard.deltas, ["🙂", "漢"]);
    assert_eq!(heard.logprob_bytes, "🙂漢".bytes().map(|byte| vec![byte]).collect::<Vec<_>>());
}

#[test]
fn text_comes_back_as_it_was_encoded() {
    let text: String = "abc a    <think>".chars().chain('\0'..'\u{200}').collect();
    for sample in [Sample::byte_level(CHATML), Sample::sentence_piece(CHATML)] {
        assert_eq!(hear(&sample, json!({}), &sample.encode(&text)).deltas.concat(), text);
    }
}

#[test]
fn sentence_pieces_opening_space_is_kept_only_in_a_continued_message() {
    let sample = Sample::sentence_piece(CHATML);
    let continued = json!({ "messages": [says("assistant", "b")] });
    assert_eq!(hear(&sample, continued, &sample.encode("a a")).deltas.concat(), " a a");
    assert_eq!(hear(&sample, json!({}), &sample.encode("a a")).deltas.concat(), "a a");
}

#[test]
fn bytes_that_are_no_character_are_replaced_and_padding_says_nothing() {
    let sample = Sample::byte_level(CHATML);
    let (face, x) = (sample.encode("🙂"), sample.encode("x")[0]);
    let heard = hear(&sample, json!({}), &[face[0], x, face[3], 299, face[0], face[1]]);
    assert_eq!(heard.deltas.concat(), "\u{fffd}x\u{fffd}\u{fffd}");
}

#[test]
fn no_part_of_a_stop_string_is_sent_wherever_it_falls() {
    // "abc" is one token.
    for (stop, kept, tokens) in
        [("yab", "x", 3), ("b", "xya", 3), ("cz🙂", "xyab", 8), ("x", "", 1)]
    {
        let heard = hear_text(json!({ "stop": stop }), "xyabcz🙂!");
        assert_eq!((&*heard.deltas.concat(), heard.tokens), (kept, tokens));
        assert_eq!(heard.reasons, [FinishReason::StopString(stop.into())]);
    }
    assert_eq!(hear_text(json!({ "stop": "yz" }), "xyz").logprob_bytes, [b"x"]);
}

#[test]
fn the_stop_string_that_ends_first_wins() {
    assert_eq!(hear_text(json!({ "stop": ["abc", "b", ""] }), "abc").deltas.concat(), "a");
}

#[test]
fn text_held_back_in_vain_is_sent() {
    let heard = hear_text(json!({ "stop": ["xxy"] }), "1xxx2xx");
    assert_eq!(heard.deltas, ["1", "x", "xx2", "xx"]);
    assert_eq!((heard.logprob_bytes.len(), heard.reasons), (7, vec![FinishReason::Length]));
}

#[test]
fn each_end_token_ends_the_answer_unless_they_are_ignored() {
    for text in ["x<|im_end|>y", "x<|endoftext|>y"] {
        let heard = hear_text(json!({}), text);
        assert_eq!(
            (heard.deltas.concat(), heard.tokens, heard.logprob_bytes.len()),
            ("x".into(), 2, 1)
        );
        assert_eq!(heard.reasons, [FinishReason::EndToken]);
        assert_eq!(hear_text(json!({ "ignore_eos": true }), text).deltas.concat(), "xy");
    }
}
