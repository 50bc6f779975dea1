//! How far one plan's answers to the canaries are from another's.

use lazaret_backend::Sampled;
use serde::Serialize;

/// What a token counts as that should be there and is not: more than any limit.
const MISSING_KL: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Closeness {
    pub tokens: usize,
    /// The mean KL divergence from the reference, estimated from the likeliest tokens.
    pub kl: f64,
    /// The standard error of that mean.
    pub kl_error: f64,
    pub kl_p99: f64,
    /// The share of positions at which both have the same likeliest token.
    pub top_1: f64,
}

impl Closeness {
    /// Over the answers that both have.
    pub fn new(reference: &[Vec<Sampled>], found: &[Vec<Sampled>]) -> Self {
        let (mut each, mut agreeing) = (Vec::new(), 0);
        let best = |sampled: &Sampled| sampled.top.first().map(|&(token, _)| token);
        for (reference, found) in reference.iter().zip(found) {
            for (index, expected) in reference.iter().enumerate() {
                let kl = found.get(index).map(|found| at_one_token(expected, found));
                each.push(kl.filter(|kl| kl.is_finite()).unwrap_or(MISSING_KL));
                agreeing += usize::from(found.get(index).map(best) == Some(best(expected)));
            }
        }
        each.sort_by(f64::total_cmp);
        let count = each.len().max(1) as f64;
        let kl = each.iter().sum::<f64>() / count;
        Self {
            tokens: each.len(),
            kl,
            kl_error: each.iter().map(|one| (one - kl).powi(2)).sum::<f64>().sqrt() / count,
            kl_p99: each.get(each.len() * 99 / 100).copied().unwrap_or(0.0),
            top_1: agreeing as f64 / count,
        }
    }
}

/// KL is the mean under p of `q/p - 1 - ln(q/p)`. No term is negative, so the mean over the likeliest
/// tokens stands for the whole, as the usual form's would not.
fn at_one_token(reference: &Sampled, found: &Sampled) -> f64 {
    let least = found.top.last().map_or(0.0, |&(_, logprob)| logprob);
    let (mut sum, mut mass) = (0.0, 0.0);
    for &(token, expected) in &reference.top {
        // A token that has left the list is at most as likely as the list's last.
        let listed = found.top.iter().find(|(other, _)| *other == token);
        let logprob = listed.map_or(least.min(expected), |&(_, logprob)| logprob);
        let (p, q) = (f64::from(expected).exp(), f64::from(logprob).exp());
        sum += q - p - p * f64::from(logprob - expected);
        mass += p;
    }
    sum / mass.max(f64::MIN_POSITIVE)
}

#[cfg(test)]
mod tests {
    use lazaret_backend::TokenId;

    use super::*;

    fn divergence(reference: &[Vec<Sampled>], found: &[Vec<Sampled>]) -> f64 {
        Closeness::new(reference, found).kl
    }

    fn answer(chances: &[(u32, f32)]) -> [Vec<Sampled>; 1] {
        let top = chances.iter().map(|&(id, chance)| (TokenId(id), chance.ln())).collect();
        [vec![Sampled { token: TokenId(0), logprob: 0.0, top }]]
    }

    #[test]
    fn with_every_token_listed_it_is_the_kl_divergence() {
        let (p, q) = (answer(&[(0, 0.75), (1, 0.25)]), answer(&[(1, 0.6), (0, 0.4)]));
        let exact = 0.75 * (0.75_f64 / 0.4).ln() + 0.25 * (0.25_f64 / 0.6).ln();
        assert!((divergence(&p, &q) - exact).abs() < 1e-6);
        assert_eq!(divergence(&p, &p), 0.0);
    }

    #[test]
    fn an_answer_that_stops_short_is_far_from_the_reference() {
        let short = Closeness::new(&answer(&[(0, 1.0)]), &[Vec::new()]);
        assert_eq!((short.kl, short.top_1), (MISSING_KL, 0.0));
    }

    #[test]
    fn a_favourite_that_has_left_the_list_counts_and_a_swap_at_its_end_does_not() {
        let reference = answer(&[(0, 0.8), (1, 0.01)]);
        assert!(divergence(&reference, &answer(&[(2, 0.8), (1, 0.01)])) > 3.0);
        assert_eq!(divergence(&reference, &answer(&[(0, 0.8), (2, 0.01)])), 0.0);
    }
}
