//! Requests under a grammar. Token `n` is the character `n` places after `A`.

use std::time::Duration;

use lazaret_backend::{Capacity, Limits, Mask, Output, Role, Sampled, TokenId, Want};
use lazaret_engine::{
    Event, Finish, Grammar, Refusal, Request, RequestId, Scheduler, Settings, Tokenizer,
};
use serde_json::{Map, Value, json};

use crate::fake::{VOCAB, expected};
use crate::rig::{LIMITS, Rig, request};

const END: TokenId = TokenId(VOCAB as u32 - 1);

fn letter(token: &TokenId) -> char {
    char::from(b'A' + token.0 as u8)
}

pub fn tokenizer() -> Tokenizer {
    let entry = |id| (letter(&TokenId(id)).to_string(), Value::from(id));
    let vocab: Map<_, _> = (0..END.0).map(entry).collect();
    let json = json!({ "model": { "vocab": vocab }, "decoder": { "type": "ByteLevel" } });
    Tokenizer { json: json.to_string(), end_tokens: vec![END], vocab: VOCAB + 1 }
}

fn under(lark: &str, topic: u32) -> Request {
    let grammar = Some(Grammar::Lark(lark.into()));
    Request { grammar, end_tokens: vec![END], ..request(topic, 20, 200) }
}

const PAIRS: &str = "start: /([A-M][a-m]){70}/";

#[test]
fn an_answer_matches_its_grammar_and_is_the_same_in_company_pre_empted_or_resumed() {
    let guided = under(PAIRS, 1);
    let alone = Rig::new(LIMITS).answer(&guided).tokens.clone();
    let is_pair = |p: &[TokenId]| letter(&p[0]) <= 'M' && ('a'..='m').contains(&letter(&p[1]));
    assert!(alone[..140].chunks(2).all(is_pair));
    assert_eq!(alone[140..], [END]);

    let mut rig = Rig::new(Limits { capacity: Capacity { context: 256, pages: 5 }, ..LIMITS });
    // Grammars compile on other threads, so in some rounds the requests never meet.
    for _ in 0..40 {
        let ids = [(); 3].map(|()| rig.add(&guided));
        let free = rig.add(&request(2, 20, 200));
        rig.finish();
        assert_eq!(rig.answers[&free].tokens, expected(&request(2, 20, 200), 0));
        for answer in ids.map(|id| &rig.answers[&id]) {
            assert!(answer.compiled);
            assert_eq!((&answer.tokens, answer.finish), (&alone, Some(Finish::EndToken)));
        }
        if rig.engine.load().preemptions > 0 {
            break;
        }
    }
    assert!(rig.engine.load().preemptions > 0);

    for cut in [1, 77, 140, 141] {
        let resumed = Request { generated: alone[..cut].to_vec(), ..guided.clone() };
        assert_eq!(rig.answer(&resumed).tokens, alone[cut..]);
    }
}

#[test]
fn a_bad_grammar_is_refused_before_it_starts_and_a_cancelled_one_leaves_nothing() {
    let mut rig = Rig::new(LIMITS);
    let strayed = Request { generated: vec![TokenId(40)], ..under(PAIRS, 1) };
    for request in [under("start: (", 1), strayed] {
        let answer = rig.answer(&request);
        assert!(matches!(answer.refusal, Some(Refusal::Grammar(_))) && !answer.compiled);
    }
    for tokens in [0, 5] {
        let id = rig.add(&under(PAIRS, 1));
        while rig.answers[&id].tokens.len() < tokens {
            rig.advance(1);
        }
        rig.engine.cancel(id);
        rig.finish();
        assert_eq!(rig.answers[&id].tokens.len(), tokens);
    }
    let load = rig.engine.load();
    assert_eq!((load.running, load.waiting, load.available_pages), (0, 0, LIMITS.capacity.pages));
}

/// Runs one step, and says which of its rows have a mask.
fn masked_rows(scheduler: &mut Scheduler) -> Vec<bool> {
    let step = scheduler.next_step().unwrap();
    let token = Output::Token(Sampled { token: TokenId(0), logprob: 0.0, top: Vec::new() });
    scheduler.complete(vec![token; step.spans.len()], Duration::ZERO);
    let is_masked = |want: &Want| matches!(want, Want::Token(draw) if draw.mask.is_some());
    step.spans.iter().map(|span| is_masked(&span.want)).collect()
}

#[test]
fn others_go_on_while_a_grammar_compiles_and_while_its_mask_is_late() {
    let mut scheduler = Scheduler::new(LIMITS, VOCAB, Settings::default());
    let (guided, mask) = (RequestId(0), Mask::of([TokenId(0)], VOCAB).unwrap());
    scheduler.add(guided, under(PAIRS, 1)).unwrap();
    scheduler.add(RequestId(1), request(2, 5, 99)).unwrap();
    (0..5).for_each(|_| assert_eq!(masked_rows(&mut scheduler), [false]));
    assert!(scheduler.take_events().iter().all(|(id, _)| *id != guided));

    scheduler.set_mask(guided, Ok(mask.clone()));
    assert_eq!(scheduler.take_events(), [(guided, Event::Compiled)]);
    assert_eq!(masked_rows(&mut scheduler), [true]);
    (0..5).for_each(|_| assert_eq!(masked_rows(&mut scheduler), [false]));

    scheduler.set_mask(guided, Ok(mask));
    let ahead = [(); 2].map(|()| scheduler.next_step().map(|step| (step.role, step.rows())));
    assert_eq!(ahead, [Some((Role::Generated, 2)), Some((Role::Generated, 1))]);
}
