use std::collections::BTreeSet;

use super::*;

const WARM: Sampling = Sampling { temperature: 1.0, ..Sampling::GREEDY };

fn draw(sampling: Sampling) -> Draw {
    sampling.into()
}

fn seen(token: u32, in_prompt: bool, times_generated: u32, bias: f32) -> Adjustment {
    Adjustment { token: TokenId(token), in_prompt, times_generated, bias }
}

/// The tokens drawn at many positions.
fn drawn(logits: &[f32], draw: &Draw) -> Vec<u32> {
    (0..4000).map(|position| sample(logits, draw, None, position).unwrap().token.0).collect()
}

fn support(shares: &[f32], sampling: Sampling) -> Vec<u32> {
    let logits: Vec<_> = shares.iter().map(|share| share.ln()).collect();
    BTreeSet::from_iter(drawn(&logits, &draw(sampling))).into_iter().collect()
}

/// Logits between -8 and 8 in steps of 1/16, so that many tie.
fn many_logits(count: usize, seed: u64) -> Vec<f32> {
    let source = Sampling { seed, ..WARM };
    (0..count).map(|index| (source.random_bits(index) % 256) as f32 / 16.0 - 8.0).collect()
}

#[test]
fn greedy_takes_the_lowest_of_the_largest() {
    assert_eq!(drawn(&[1.0, 3.0, -2.0, 3.0], &draw(Sampling::GREEDY)), [1; 4000]);
}

#[test]
fn tokens_are_drawn_in_proportion_after_the_temperature() {
    let logits = [0.1f32, 0.2, 0.3, 0.4].map(|share| 2.0 * share.ln());
    let tokens = drawn(&logits, &draw(Sampling { temperature: 2.0, ..WARM }));
    for token in 0..4 {
        let count = tokens.iter().filter(|&&drawn| drawn == token).count();
        assert!(count.abs_diff(400 * (token as usize + 1)) < 100, "{token}: {count}");
    }
}

#[test]
fn the_seed_and_the_choice_each_change_the_draws() {
    let with = |seed, choice| drawn(&[0.0; 8], &draw(Sampling { seed, choice, ..WARM }));
    assert_eq!(with(1, 0), with(1, 0));
    assert_ne!(with(1, 0), with(2, 0));
    assert_ne!(with(1, 0), with(1, 1));
}

#[test]
fn each_cut_keeps_its_ties() {
    let shares = [0.05, 0.2, 0.4, 0.2, 0.15];
    assert_eq!(support(&shares, Sampling { top_k: 1, ..WARM }), [2]);
    assert_eq!(support(&shares, Sampling { top_k: 2, ..WARM }), [1, 2, 3]);
    assert_eq!(support(&shares, Sampling { top_k: 9, ..WARM }), [0, 1, 2, 3, 4]);
    assert_eq!(support(&shares, Sampling { top_p: 0.0, ..WARM }), [2]);
    assert_eq!(support(&shares, Sampling { top_p: 0.5, ..WARM }), [1, 2, 3]);
    assert_eq!(support(&shares, Sampling { top_p: 0.81, ..WARM }), [1, 2, 3, 4]);
    assert_eq!(support(&shares, Sampling { min_p: 0.45, ..WARM }), [1, 2, 3]);
    assert_eq!(support(&[0.4, 0.2, 0.4], Sampling { min_p: 1.0, ..WARM }), [0, 2]);
}

#[test]
fn top_p_is_a_share_of_what_top_k_kept() {
    let sampling = Sampling { top_k: 2, top_p: 0.55, ..WARM };
    assert_eq!(support(&[0.4, 0.3, 0.2, 0.1], sampling), [0]);
}

#[test]
fn the_top_p_cut_is_where_a_full_sort_puts_it() {
    for (seed, top_p) in [0.01, 0.3, 0.5, 0.9, 0.95, 0.9999].into_iter().enumerate() {
        let mut weights: Vec<_> =
            many_logits(5003, seed as u64).iter().map(|x| exp(x - 8.0)).collect();
        let cut = top_p_cut(&weights, top_p);
        weights.sort_by(|a, b| b.total_cmp(a));
        let mut left = f64::from(top_p) * weights.iter().map(|&w| f64::from(w)).sum::<f64>();
        let last = weights.iter().find(|&&weight| {
            left -= f64::from(weight);
            left <= 0.0
        });
        assert_eq!(Some(&cut), last, "{top_p}");
    }
}

#[test]
fn penalties_and_biases_apply_in_order() {
    let sampling = Sampling {
        repetition_penalty: 2.0,
        frequency_penalty: 0.25,
        presence_penalty: 1.0,
        ..Sampling::GREEDY
    };
    let adjustments = vec![
        seen(0, true, 0, 0.0),
        seen(1, true, 0, 0.0),
        seen(2, false, 3, 10.0),
        seen(3, false, 0, 0.5),
    ];
    let (draw, logits) = (Draw { sampling, adjustments, mask: None }, [4.0, -4.0, 4.0, 4.0, 4.0]);
    assert_eq!(adjusted(&logits, &draw, None), [2.0, -8.0, 10.25, 4.5, 4.0]);
    // The token that the host has not seen yet counts once more, listed or not.
    assert_eq!(adjusted(&logits, &draw, Some(TokenId(2)))[2], 10.0);
    assert_eq!(adjusted(&logits, &draw, Some(TokenId(4)))[4], 0.75);
}

#[test]
fn log_probabilities_come_from_the_raw_logits_best_first() {
    let logits = many_logits(1001, 7);
    let sampling = Sampling { temperature: 0.3, top_k: 4, top_logprobs: 99, ..WARM };
    let draw = Draw { sampling, adjustments: vec![seen(5, false, 0, 100.0)], mask: None };
    let sampled = sample(&logits, &draw, None, 0).unwrap();
    let log_total = logits.iter().map(|&x| f64::from(x).exp()).sum::<f64>().ln() as f32;
    let mut ranked: Vec<u32> = (0..1001).collect();
    ranked.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));

    assert_eq!(sampled.token, TokenId(5));
    let top: Vec<_> = sampled.top.iter().map(|entry| entry.0.0).collect();
    assert_eq!(top, ranked[..MAX_TOP_LOGPROBS]);
    for (token, logprob) in sampled.top.into_iter().chain([(sampled.token, sampled.logprob)]) {
        assert!((logprob - (logits[token.0 as usize] - log_total)).abs() < 1e-5);
    }
}

#[test]
fn a_logit_that_is_not_finite_gives_no_token() {
    for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        assert_eq!(sample(&[0.0, bad, 1.0], &draw(WARM), None, 0), None);
    }
}

#[test]
fn extreme_settings_still_give_a_sensible_token() {
    let logits = [1.0, 2.0, 1.5];
    assert_eq!(drawn(&logits, &draw(Sampling { temperature: 1e-42, ..WARM })), [1; 4000]);
    let banned = |token| seen(token, false, 0, f32::NEG_INFINITY);
    let with = |adjustments| drawn(&logits, &Draw { sampling: WARM, adjustments, mask: None });
    assert_eq!(with(vec![banned(0), banned(1)]), [2; 4000]);
    assert_eq!(with(vec![banned(0), banned(1), banned(2)]), [0; 4000]);
    assert_eq!(with(vec![seen(2, false, 0, f32::INFINITY)]), [2; 4000]);
}

#[test]
fn only_tokens_in_the_mask_are_drawn_whatever_the_bias_and_the_cuts() {
    let mut logits = vec![9.0; 70];
    (logits[3], logits[40], logits[69]) = (-60.0, -59.0, -60.5);
    let mask = Mask::of([3, 40, 69].map(TokenId), 70);
    for (sampling, expected) in [
        (Sampling::GREEDY, &[40][..]),
        (WARM, &[3, 40, 69]),
        (Sampling { temperature: 1e6, top_k: 50, ..WARM }, &[3, 40, 69]),
        (Sampling { top_k: 2, ..WARM }, &[3, 40]),
        (Sampling { top_p: 0.5, ..WARM }, &[40]),
    ] {
        let adjustments = vec![seen(5, false, 0, 100.0)];
        let draw = Draw { sampling, adjustments, mask: mask.clone() };
        assert!(BTreeSet::from_iter(drawn(&logits, &draw)).iter().eq(expected), "{sampling:?}");
        let sampled = sample(&logits, &draw, None, 0).unwrap();
        assert_eq!(Some(&sampled), score(&logits, sampled.token, 0).as_ref());
    }
}
