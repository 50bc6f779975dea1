//! Draws a token from one row of logits, by the rules in `lazaret_backend`'s `Sampling`.
//!
//! Nothing here sorts the vocabulary: each cut is found as a threshold, in time linear in it.

use lazaret_backend::{Adjustment, Draw, MAX_TOP_LOGPROBS, Mask, Sampled, Sampling, TokenId};
use lazaret_cpu_kernels::{Isa, exp};

/// Separate running results, so that the compiler can use vectors.
const LANES: usize = 16;

/// The token for `position`, or nothing if a logit is not finite. `uncounted` was generated once
/// more than `draw` says.
pub(crate) fn sample(
    logits: &[f32],
    draw: &Draw,
    uncounted: Option<TokenId>,
    position: usize,
) -> Option<Sampled> {
    let token = || choose(adjusted(logits, draw, uncounted), &draw.sampling, position);
    all_finite(logits).then(|| report(logits, token(), draw.sampling.top_logprobs))
}

/// How likely `token` is, or nothing if a logit is not finite.
pub(crate) fn score(logits: &[f32], token: TokenId, top: u32) -> Option<Sampled> {
    all_finite(logits).then(|| report(logits, token.0 as usize, top))
}

fn all_finite(logits: &[f32]) -> bool {
    logits.iter().fold(true, |finite, logit| finite & logit.is_finite())
}

fn report(logits: &[f32], token: usize, top: u32) -> Sampled {
    let best = largest(logits);
    let log_total = total(
        logits,
        #[inline(always)]
        |logit| exp(logit - best),
    )
    .ln() as f32;
    let entry = |token: usize| (TokenId(token as u32), logits[token] - best - log_total);
    let count = (top as usize).min(MAX_TOP_LOGPROBS);
    let (token, logprob) = entry(token);
    Sampled { token, logprob, top: likeliest(logits, count).into_iter().map(entry).collect() }
}

/// The logits after penalties, biases and the mask.
fn adjusted(logits: &[f32], draw: &Draw, uncounted: Option<TokenId>) -> Vec<f32> {
    let listed = |token| draw.adjustments.binary_search_by_key(token, |a| a.token).is_ok();
    let unlisted = uncounted.as_ref().filter(|token| !listed(token)).map(|&token| Adjustment {
        token,
        in_prompt: false,
        times_generated: 0,
        bias: 0.0,
    });
    let (sampling, mut logits) = (&draw.sampling, logits.to_vec());
    for adjustment in draw.adjustments.iter().chain(&unlisted) {
        let extra = u32::from(uncounted == Some(adjustment.token));
        let times = adjustment.times_generated.saturating_add(extra);
        let logit = &mut logits[adjustment.token.0 as usize];
        if adjustment.in_prompt || times > 0 {
            let penalty = sampling.repetition_penalty;
            *logit = if *logit < 0.0 { *logit * penalty } else { *logit / penalty };
        }
        if times > 0 {
            *logit -= sampling.frequency_penalty * times as f32;
            *logit -= sampling.presence_penalty;
        }
        *logit += adjustment.bias;
        // Infinite penalties and biases can cancel. Such a token is never drawn.
        if logit.is_nan() {
            *logit = f32::NEG_INFINITY;
        }
    }
    for (logits, word) in logits.chunks_mut(32).zip(draw.mask.iter().flat_map(Mask::words)) {
        for (bit, logit) in logits.iter_mut().enumerate() {
            *logit = if word >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
        }
    }
    logits
}

fn choose(mut logits: Vec<f32>, sampling: &Sampling, position: usize) -> usize {
    let best = largest(&logits);
    let greedy = logits.iter().position(|&logit| logit == best).unwrap_or(0);
    if !(sampling.temperature > 0.0 && best.is_finite()) {
        return greedy;
    }
    let least_logit = match sampling.top_k as usize {
        k if k == 0 || k >= logits.len() => f32::NEG_INFINITY,
        k => *logits.clone().select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1,
    };
    let (all, temperature) = (&mut logits[..], sampling.temperature);
    Isa::best().vectorise(
        #[inline(always)]
        move || {
            for logit in all {
                let weight = exp((*logit - best) / temperature);
                *logit = if *logit >= least_logit { weight } else { 0.0 };
            }
        },
    );
    // The best token's weight is 1, so `min_p` is a weight as it stands.
    let weights = logits;
    let least = top_p_cut(&weights, sampling.top_p).max(sampling.min_p.min(1.0));
    let kept = |weight: f32| if weight >= least { weight } else { 0.0 };

    let uniform = (sampling.random_bits(position) >> 11) as f64 / (1u64 << 53) as f64;
    let mut left = uniform * total(&weights, kept);
    let drawn = weights.iter().position(|&weight| {
        left -= f64::from(kept(weight));
        left < 0.0
    });
    // The two sums round differently, so once in 10^15 draws the walk can pass the end.
    drawn.unwrap_or(greedy)
}

/// The smallest weight among the fewest tokens whose share of `weights` reaches `top_p`.
fn top_p_cut(weights: &[f32], top_p: f32) -> f32 {
    if top_p >= 1.0 {
        return 0.0;
    }
    // Weights lie in 0..=1, where a float's leading bits rise with it: 8 buckets to an octave.
    let bucket = |weight: f32| (weight.to_bits() >> 20) as usize % 1024;
    let mut masses = [0.0f64; 1024];
    weights.iter().for_each(|&weight| masses[bucket(weight)] += f64::from(weight));

    let mut wanted = f64::from(top_p) * masses.iter().sum::<f64>();
    let mut last = bucket(1.0);
    while last > 0 && masses[last] < wanted {
        wanted -= masses[last];
        last -= 1;
    }
    let mut near: Vec<f32> = weights.iter().copied().filter(|&w| bucket(w) == last).collect();
    near.sort_unstable_by(|a, b| b.total_cmp(a));
    let reaches = |weight: &&f32| {
        wanted -= f64::from(**weight);
        wanted <= 0.0
    };
    near.iter().find(reaches).or(near.last()).copied().unwrap_or(0.0)
}

/// The `count` tokens with the largest logits, best first, ties to the lowest id.
fn likeliest(logits: &[f32], count: usize) -> Vec<usize> {
    let mut top: Vec<usize> = Vec::new();
    if count > 0 {
        for (token, &logit) in logits.iter().enumerate() {
            if top.len() < count || logit > logits[top[count - 1]] {
                top.insert(top.partition_point(|&other| logits[other] >= logit), token);
                top.truncate(count);
            }
        }
    }
    top
}

fn largest(values: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if b > a { b } else { a };
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut best = [f32::NEG_INFINITY; LANES];
    for group in groups {
        (0..LANES).for_each(|lane| best[lane] = larger(best[lane], group[lane]));
    }
    best.iter().chain(rest).copied().fold(f32::NEG_INFINITY, larger)
}

fn total(values: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut sums = [0.0f64; LANES];
    Isa::best().vectorise(
        #[inline(always)]
        || {
            for group in groups {
                for lane in 0..LANES {
                    sums[lane] += f64::from(term(group[lane]));
                }
            }
        },
    );
    sums.into_iter().chain(rest.iter().map(|&value| f64::from(term(value)))).sum()
}

#[cfg(test)]
mod tests;
