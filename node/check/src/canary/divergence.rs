//! How far one plan's answers to the canaries are from another's.

use lazaret_backend::Sampled;

/// No model is held to less, so a plan within this needs no measure of the model's noise.
pub const LEAST_LIMIT: f64 = 0.01;

/// The most that a plan may differ from the CPU route, given how much the CPU's plain kernels do.
pub fn tolerance(noise: f64) -> f64 {
    LEAST_LIMIT.max(3.0 * noise)
}

/// The mean KL divergence of `found` from `reference`, estimated from the likeliest tokens.
pub fn divergence(reference: &[Vec<Sampled>], found: &[Vec<Sampled>]) -> f64 {
    let pairs = reference.iter().flatten().zip(found.iter().flatten());
    let each: Vec<f64> = pairs.map(|(reference, found)| at_one_token(reference, found)).collect();
    each.iter().sum::<f64>() / each.len().max(1) as f64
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
    fn a_favourite_that_has_left_the_list_counts_and_a_swap_at_its_end_does_not() {
        let reference = answer(&[(0, 0.8), (1, 0.01)]);
        assert!(divergence(&reference, &answer(&[(2, 0.8), (1, 0.01)])) > 3.0);
        assert_eq!(divergence(&reference, &answer(&[(0, 0.8), (2, 0.01)])), 0.0);
    }
}
