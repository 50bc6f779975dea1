//! How long a stream pauses when a long prompt arrives, by a clock that the fake back end moves.

use std::time::Duration;

use lazaret_backend::{Capacity, Limits, Role, Span, Step, TokenId};
use lazaret_engine::{Request, Settings};

use crate::fake::expected;
use crate::rig::{LIMITS, Rig, request};

const LONG: usize = 20_000;

/// In microseconds. A row at depth 3,000 costs double.
fn cost<const FIXED: usize, const ROW: usize>(step: &Step) -> Duration {
    let rows = |span: &Span| span.rows() * ROW * (3000 + (span.start + span.end()) / 2) / 3000;
    Duration::from_micros((FIXED + step.spans.iter().map(rows).sum::<usize>()) as u64)
}

fn device(cost: fn(&Step) -> Duration, steps_in_flight: usize) -> Rig {
    let capacity = Capacity { context: 2 * LONG, pages: 1000 };
    let limits = Limits { capacity, prompt_rows: 512, generated_rows: 512, ..LIMITS };
    let rig = Rig::with(Limits { steps_in_flight, ..limits }, Settings::serving(Duration::MAX));
    rig.log.lock().unwrap().cost = Some(cost);
    rig
}

/// Answers `long` beside a stream. Gives the stream's longest and its median pause, in milliseconds.
fn pauses(rig: &mut Rig, long: &Request) -> (u128, u128) {
    let stream = rig.add(&request(1, 10, LONG));
    rig.advance(3);
    let first = rig.log.lock().unwrap().ends.len();
    let id = rig.add(long);
    while rig.answers[&id].finish.is_none() {
        rig.advance(1);
    }
    assert_eq!(rig.answers[&id].tokens, expected(long, 0));
    assert_eq!(rig.answers[&stream].finish, None);

    let log = rig.log.lock().unwrap();
    let steps = log.steps.iter().zip(&log.ends).skip(first - 1);
    let tokens: Vec<_> = steps.filter(|(step, _)| step.role == Role::Generated).collect();
    let mut pauses: Vec<_> = tokens.windows(2).map(|w| (*w[1].1 - *w[0].1).as_millis()).collect();
    pauses.sort_unstable();
    (pauses[pauses.len() - 1], pauses[pauses.len() / 2])
}

#[test]
fn a_stream_pauses_for_about_the_target_at_any_depth_and_the_prompt_gets_most_of_that() {
    for steps_in_flight in [1, 2] {
        let mut rig = device(cost::<5000, 500>, steps_in_flight);
        let (longest, usual) = pauses(&mut rig, &request(2, LONG as u32, 1));
        assert!(longest <= 115 && usual >= 85, "{longest} {usual}");
    }
}

#[test]
fn a_prompt_that_starts_deep_in_the_cache_is_paced_from_its_first_chunk() {
    let mut rig = device(cost::<5000, 500>, 2);
    rig.answer(&request(2, LONG as u32, 1));
    rig.answer(&request(3, 512, 1));
    let (longest, _) = pauses(&mut rig, &request(2, LONG as u32 + 600, 1));
    assert!(longest <= 115, "{longest}");
}

#[test]
fn replaying_a_long_answer_is_paced_too() {
    let resumed = Request { generated: vec![TokenId(5); 3000], ..request(2, 200, 3001) };
    let (longest, _) = pauses(&mut device(cost::<5000, 500>, 1), &resumed);
    assert!(longest <= 115, "{longest}");
}

#[test]
fn chunks_are_whole_on_a_fast_device_and_when_no_stream_is_running() {
    let chunks = |rig: &Rig| {
        let steps = rig.take_steps().into_iter().filter(|(role, _)| *role == Role::Prompt);
        steps.map(|(_, rows)| rows).collect::<Vec<_>>()
    };
    let mut slow = device(cost::<5000, 5000>, 2);
    slow.answer(&request(2, 1025, 9));
    assert_eq!(chunks(&slow), [512, 512, 1]);

    // The chunk of one row, which is all fixed cost, must not make the device look slow.
    let mut fast = device(cost::<3000, 20>, 2);
    fast.answer(&request(2, 513, 1));
    pauses(&mut fast, &request(3, 1024, 1));
    assert_eq!(chunks(&fast), [512, 1, 10, 512, 512]);
}

#[test]
fn a_device_too_slow_for_the_target_still_gets_through_prompts() {
    let (longest, usual) = pauses(&mut device(cost::<400_000, 2000>, 1), &request(2, 2000, 1));
    assert!(longest <= 1050 && usual >= 900, "{longest} {usual}");
}
