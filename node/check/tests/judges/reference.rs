//! A judge's recorded predictions, and how far ours are from them.

use std::fmt;

use half::f16;
use lazaret_backend::TokenId;
use safetensors::SafeTensors;

pub struct Reference {
    pub tokens: Vec<TokenId>,
    /// For each position, the tokens that were recorded and their log-probabilities.
    rows: Vec<Vec<(usize, f64)>>,
    /// For each position, the log-probability of all other tokens together. Empty if there are none.
    rest: Vec<f64>,
}

/// KL(judge ‖ ours) over the positions, in nats.
pub struct Divergence {
    pub mean: f64,
    pub median: f64,
}

impl Reference {
    pub fn read(judge: &str, name: &str) -> Self {
        let bytes = crate::files::recording(&format!("{judge}/{name}.safetensors"));
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let data = |name| file.tensor(name).map_or(&[][..], |tensor| tensor.data());
        let shorts = |name| data(name).as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair));
        let floats = |name| shorts(name).map(|bits| f16::from_bits(bits).to_f64());

        let tokens = data("tokens").as_chunks().0.iter().map(|&id| TokenId(u32::from_le_bytes(id)));
        let width = file.tensor("logprobs").unwrap().shape()[1];
        let ids = shorts("ids").map(usize::from).chain((0..width).cycle());
        let entries: Vec<_> = ids.zip(floats("logprobs")).collect();
        let rows = entries.chunks(width).map(<[_]>::to_vec).collect();
        Self { tokens: tokens.collect(), rows, rest: floats("rest").collect() }
    }

    pub fn divergence(&self, logits: &[f32]) -> Divergence {
        let rows = logits.chunks_exact(logits.len() / self.tokens.len());
        let mut each: Vec<f64> = rows.enumerate().map(|(at, row)| self.kl(at, row)).collect();
        assert!(each.iter().all(|kl| kl.is_finite()), "a logit is not finite");
        each.sort_by(f64::total_cmp);
        Divergence {
            mean: each.iter().sum::<f64>() / each.len() as f64,
            median: each[each.len() / 2],
        }
    }

    /// The judge's log-probability of each token after `position`, where all were recorded.
    pub fn logprobs(&self, position: usize) -> Vec<f64> {
        assert!(self.rest.is_empty());
        self.rows[position].iter().map(|&(_, logprob)| logprob).collect()
    }

    fn kl(&self, position: usize, logits: &[f32]) -> f64 {
        let mut ours: Vec<f64> = logits.iter().map(|&logit| f64::from(logit).exp()).collect();
        let mut buckets: Vec<(f64, f64)> = (self.rows[position].iter())
            .map(|&(id, logprob)| (logprob.exp(), std::mem::take(&mut ours[id])))
            .collect();
        match self.rest.get(position) {
            Some(rest) => buckets.push((rest.exp(), ours.iter().sum())),
            None => assert_eq!(buckets.len(), logits.len()),
        }
        // The judge's side is normalised too, since rounding to f16 has moved its total.
        let (p_total, q_total) =
            buckets.iter().fold((0.0, 0.0), |sum, b| (sum.0 + b.0, sum.1 + b.1));
        buckets.iter().map(|(p, q)| p / p_total * ((p / p_total) / (q / q_total)).ln()).sum()
    }
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mean KL {:.1e}, median {:.1e}", self.mean, self.median)
    }
}
