//! A key's limits, in virtual time.

use std::num::NonZeroU32;
use std::time::Duration;

use lazaret_fleet::{Exceeded, Limiter, Quota};

fn quota(requests: u32, tokens: u32, concurrency: u32) -> Quota {
    let [requests_per_minute, tokens_per_minute, concurrency] =
        [requests, tokens, concurrency].map(NonZeroU32::new);
    Quota { requests_per_minute, tokens_per_minute, concurrency }
}

fn wait(refusal: Result<(), Exceeded>) -> Duration {
    match refusal {
        Err(Exceeded::Requests(_, wait) | Exceeded::Tokens(_, wait)) => wait,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_client_that_waits_as_it_is_told_passes_and_no_sooner() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let quota = quota(random.u32(1..100), random.u32(1..5000), 0);
        let (mut limiter, mut now) = (Limiter::default(), Duration::ZERO);
        for _ in 0..200 {
            if let refusal @ Err(_) = limiter.begin(quota, now) {
                now += wait(refusal);
                assert!(limiter.begin(quota, now - Duration::from_millis(1)).is_err());
                limiter.begin(quota, now).unwrap();
            }
            limiter.spend(random.u64(..200), quota, now);
        }
    }
}

#[test]
fn an_idle_key_saves_up_one_minute_and_refusals_cost_it_nothing() {
    let (mut limiter, quota) = (Limiter::default(), quota(7, 0, 0));
    let hour = Duration::from_secs(3600);
    let tries = (0..=6000).map(|tenth| hour + Duration::from_millis(100 * tenth));
    assert_eq!(tries.filter(|now| limiter.begin(quota, *now).is_ok()).count(), 7 + 70);
}

#[test]
fn overdrawn_tokens_are_paid_off_at_the_rate_that_holds_now() {
    let (mut limiter, now) = (Limiter::default(), Duration::ZERO);
    limiter.spend(1199, quota(0, 600, 0), now);
    assert_eq!(wait(limiter.begin(quota(0, 600, 0), now)), Duration::from_secs(60));
    assert_eq!(wait(limiter.begin(quota(0, 1000, 0), now)), Duration::from_secs(12));
    assert_eq!(limiter.begin(Quota::default(), now), Ok(()));
}

#[test]
fn requests_that_began_before_a_limit_count_against_it() {
    let (mut limiter, now) = (Limiter::default(), Duration::ZERO);
    limiter.begin(Quota::default(), now).unwrap();
    assert_eq!(limiter.begin(quota(1, 0, 1), now), Err(Exceeded::Concurrency(NonZeroU32::MIN)));
    limiter.end();
    assert_eq!(limiter.begin(quota(1, 0, 1), now), Ok(()));
}
