//! How requests end, and which are refused.

use lazaret_backend::{Capacity, Limits, TokenId};
use lazaret_engine::{EngineFault, Finish, Refusal, Request, RequestId};

use crate::fake::{POISON, expected};
use crate::rig::{LIMITS, Rig, request};

#[test]
fn an_end_token_is_the_last_token_although_another_was_already_queued() {
    let mut request = request(1, 10, 100);
    let unending = expected(&request, 0);
    request.end_tokens = vec![POISON, unending[5]];
    let length = unending.iter().position(|&token| token == unending[5]).unwrap() + 1;
    let mut rig = Rig::new(LIMITS);
    let answer = rig.answer(&request);
    assert_eq!((&answer.tokens[..], answer.finish), (&unending[..length], Some(Finish::EndToken)));
    assert_eq!(rig.take_steps().len(), length + 1);
}

#[test]
fn max_tokens_is_lowered_to_fit_the_context() {
    let mut rig = Rig::new(Limits { capacity: Capacity { context: 64, pages: 1 }, ..LIMITS });
    let answer = rig.answer(&request(1, 60, usize::MAX));
    assert_eq!((answer.tokens.len(), answer.finish), (4, Some(Finish::Length)));
}

#[test]
fn a_request_with_nothing_left_to_draw_finishes_with_no_step() {
    let mut rig = Rig::new(LIMITS);
    assert_eq!(rig.answer(&request(1, 5, 0)).finish, Some(Finish::Length));
    let ended = vec![TokenId(3)];
    let resumed = Request { generated: ended.clone(), end_tokens: ended, ..request(1, 5, 9) };
    assert_eq!(rig.answer(&resumed).finish, Some(Finish::EndToken));
    assert_eq!(rig.take_steps(), []);
}

#[test]
fn a_cancelled_request_has_no_more_steps_whether_queued_in_prefill_or_generating() {
    for steps in [0, 2, 12] {
        let mut rig = Rig::new(LIMITS);
        let id = rig.add(&request(1, 1000, 500));
        rig.advance(steps);
        let tokens = rig.answers[&id].tokens.len();
        rig.take_steps();
        rig.engine.cancel(id);
        rig.advance(1);
        let load = rig.engine.load();
        assert_eq!((load.running, load.waiting, load.available_pages), (0, 0, 64));
        assert_eq!((rig.take_steps(), rig.answers[&id].tokens.len()), (vec![], tokens));
    }
}

#[test]
fn a_full_queue_refuses_until_it_moves() {
    let mut rig = Rig::new(LIMITS);
    for topic in 0..100 {
        rig.add(&request(topic, 5, 1));
    }
    assert_eq!(rig.engine.add(RequestId(100), request(1, 5, 1)), Err(Refusal::QueueFull(100)));
    rig.advance(1);
    assert!(rig.answer(&request(1, 5, 1)).finish.is_some());
}

#[test]
fn a_bad_request_is_refused_by_name_and_harms_no_other() {
    let mut rig = Rig::new(LIMITS);
    type Change = fn(&mut Request);
    let changes: [(&str, Change); 10] = [
        ("no tokens", |r| r.prompt.clear()),
        ("holds 2048", |r| r.prompt = vec![TokenId(0); 2048]),
        ("token 51", |r| r.prompt[0] = TokenId(51)),
        ("token 52", |r| r.generated.push(TokenId(52))),
        ("token 53", |r| r.logit_bias.push((TokenId(53), 1.0))),
        ("logit_bias", |r| r.logit_bias.push((TokenId(1), f32::NAN))),
        ("temperature", |r| r.sampling.temperature = f32::NAN),
        ("top_p", |r| r.sampling.top_p = 1.5),
        ("repetition_penalty", |r| r.sampling.repetition_penalty = 0.0),
        ("top_logprobs", |r| r.sampling.top_logprobs = 21),
    ];
    for (cause, change) in changes {
        let mut bad = request(1, 5, 5);
        change(&mut bad);
        let message = rig.engine.add(RequestId(0), bad).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(rig.answer(&request(1, 5, 5)).tokens.len(), 5);
}

#[test]
fn logits_that_are_not_finite_are_a_fault_that_names_the_request() {
    let mut rig = Rig::new(LIMITS);
    rig.add(&request(1, 5, 5));
    let id = rig.add(&Request::new(vec![POISON], 5));
    assert_eq!(rig.engine.run_until_idle(), Err(EngineFault::NotFinite(id)));
}
