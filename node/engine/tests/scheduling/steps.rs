//! What goes into each step.

use lazaret_backend::Role::{Generated, Prompt};
use lazaret_backend::{Capacity, Input, Limits};

use crate::fake::expected;
use crate::rig::{LIMITS, Rig, request};

#[test]
fn the_next_step_is_queued_before_the_last_is_collected_even_after_a_prompt() {
    let mut rig = Rig::new(LIMITS);
    let request = request(1, 10, 4);
    assert_eq!(rig.answer(&request).tokens, expected(&request, 0));
    let log = rig.log.lock().unwrap();
    assert_eq!(log.most_in_flight, 2);
    assert!(log.steps[1..].iter().all(|step| matches!(step.spans[0].input, Input::Drawn)));
    assert_eq!(log.steps.len(), 4, "no step is spent past max_tokens");
}

#[test]
fn a_long_prompt_holds_up_a_stream_for_one_chunk_at_a_time() {
    let mut rig = Rig::new(LIMITS);
    rig.add(&request(1, 10, 100));
    rig.advance(3);
    rig.take_steps();
    rig.add(&request(2, 5 * 128, 1));
    rig.finish();
    assert_eq!(rig.take_steps()[..10], [(Prompt, 128), (Generated, 1)].repeat(5));
}

#[test]
fn a_burst_of_short_prompts_is_packed_into_full_steps() {
    let mut rig = Rig::new(LIMITS);
    for topic in 0..10 {
        rig.add(&request(topic, 30, 1));
    }
    rig.finish();
    assert_eq!(rig.take_steps(), [(Prompt, 128), (Prompt, 128), (Prompt, 44)]);
}

#[test]
fn a_request_joins_the_batch_when_another_leaves_it() {
    let mut rig = Rig::new(Limits { slots: 2, ..LIMITS });
    let long = rig.add(&request(0, 5, 100));
    let short: Vec<_> = (1..5).map(|topic| rig.add(&request(topic, 5, 3))).collect();
    rig.advance(40);
    assert!(short.iter().all(|id| rig.answers[id].finish.is_some()));
    assert_eq!(rig.answers[&long].finish, None);
}

#[test]
fn generated_tokens_are_replayed_in_their_own_role_many_rows_at_a_time() {
    let mut request = request(1, 10, 42);
    let whole = expected(&request, 0);
    request.generated = whole[..40].to_vec();
    let mut rig = Rig::new(LIMITS);
    assert_eq!(rig.answer(&request).tokens, whole[40..]);
    let replay = [(Prompt, 10), (Generated, 16), (Generated, 16), (Generated, 8), (Generated, 1)];
    assert_eq!(rig.take_steps(), replay);
}

#[test]
fn when_pages_run_out_the_youngest_gives_way_and_loses_no_token() {
    let mut rig = Rig::new(Limits { capacity: Capacity { context: 256, pages: 4 }, ..LIMITS });
    let requests = [request(1, 20, 200), request(2, 20, 200)];
    let [old, young] = requests.each_ref().map(|request| rig.add(request));
    rig.advance(205);
    assert_eq!(rig.engine.load().preemptions, 1);
    assert!(rig.answers[&old].finish.is_some() && rig.answers[&young].finish.is_none());
    rig.finish();
    assert_eq!(rig.answers[&old].tokens, expected(&requests[0], 0));
    assert_eq!(rig.answers[&young].tokens, expected(&requests[1], 0));
}

#[test]
fn a_held_request_stops_at_its_position_while_others_go_on() {
    let mut rig = Rig::new(LIMITS);
    let request = request(1, 100, 3);
    let held = rig.add(&request);
    rig.engine.hold(held, Some(70));
    assert!(rig.answer(&crate::rig::request(2, 5, 1)).finish.is_some());
    assert_eq!(rig.take_steps(), [(Prompt, 75)]);
    rig.engine.hold(held, None);
    rig.finish();
    assert_eq!(rig.answers[&held].tokens, expected(&request, 0));
}
