//! The prefix cache, seen from outside.

use lazaret_backend::{Flags, Role};
use lazaret_engine::Request;

use crate::fake::expected;
use crate::rig::{LIMITS, Rig, request};

#[test]
fn a_prompt_takes_whole_pages_from_the_cache_but_always_runs_its_last_row() {
    let mut rig = Rig::new(LIMITS);
    for (prompt, cached) in [(200, 0), (200, 192), (192, 128), (193, 192), (64, 0), (300, 192)] {
        let request = request(1, prompt, 3);
        let answer = rig.answer(&request);
        assert_eq!(answer.cached_tokens, Some(cached), "a prompt of {prompt}");
        assert_eq!(answer.tokens, expected(&request, 0));
    }
}

#[test]
fn another_salt_shares_nothing() {
    let mut rig = Rig::new(LIMITS);
    rig.answer(&request(1, 200, 1));
    let salted = Request { cache_salt: b"tenant".to_vec(), ..request(1, 200, 1) };
    assert_eq!(rig.answer(&salted).cached_tokens, Some(0));
    assert_eq!(rig.answer(&salted).cached_tokens, Some(192));
}

#[test]
fn an_answer_that_returns_in_a_prompt_is_run_again_as_a_prompt() {
    let mut rig = Rig::new(LIMITS);
    let mut turn = request(1, 100, 200);
    let said = rig.answer(&turn).tokens.clone();
    turn.prompt.extend(said);
    let answer = rig.answer(&turn);
    assert_eq!((answer.cached_tokens, &answer.tokens), (Some(64), &expected(&turn, 0)));
}

#[test]
fn requests_that_arrive_together_run_their_shared_prefix_once() {
    let mut rig = Rig::new(LIMITS);
    for _ in 0..8 {
        rig.add(&request(1, 70, 1));
    }
    rig.finish();
    assert_eq!(rig.take_steps(), [(Role::Prompt, 70), (Role::Prompt, 7 * 6)]);
}

#[test]
fn a_held_request_takes_nothing_from_the_cache_past_its_hold() {
    let mut rig = Rig::new(LIMITS);
    rig.answer(&request(1, 300, 1));
    let id = rig.add(&request(1, 300, 1));
    rig.engine.hold(id, Some(130));
    rig.finish();
    assert_eq!(rig.answers[&id].cached_tokens, Some(128));
}

#[test]
fn new_flags_drop_the_cache_and_replay_running_requests_with_no_token_lost() {
    let mut rig = Rig::new(LIMITS);
    let finished = request(1, 200, 1);
    rig.answer(&finished);
    let mut running = request(2, 200, 30);
    let id = rig.add(&running);
    rig.advance(10);
    rig.engine.set_flags(&Flags::default()).unwrap();
    rig.advance(0);
    let before = rig.answers[&id].tokens.len();
    assert!((1..30).contains(&before));

    assert_eq!(rig.answer(&finished).cached_tokens, Some(0));
    running.generated = expected(&running, 0)[..before].to_vec();
    let whole = [running.generated.clone(), expected(&running, 1)].concat();
    assert_eq!(rig.answers[&id].tokens, whole);
}
