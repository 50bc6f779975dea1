//! The tokens of one sequence that its penalties and biases apply to.

use lazaret_backend::{Adjustment, TokenId};

use crate::Request;

/// Kept in the form that a back end reads, so that a step costs one copy. It lists only what the
/// request's settings can use: with no penalty and no bias it is empty.
pub(crate) struct Adjustments {
    sorted: Vec<Adjustment>,
    counts_generated: bool,
}

impl Adjustments {
    pub fn new(request: &Request) -> Self {
        let repeats_matter = request.sampling.repetition_penalty != 1.0;
        let mut seen = if repeats_matter { request.prompt.clone() } else { Vec::new() };
        seen.sort_unstable();
        seen.dedup();
        let sorted = seen.into_iter().map(|token| Adjustment { in_prompt: true, ..blank(token) });
        let mut this =
            Self { sorted: sorted.collect(), counts_generated: request.sampling.has_penalties() };

        // In order, so that a bias for every token of the vocabulary is appended, not inserted.
        let mut biases = request.logit_bias.clone();
        biases.sort_by_key(|&(token, _)| token);
        for (token, bias) in biases {
            this.entry(token).bias = bias;
        }
        request.generated.iter().for_each(|&token| this.count(token));
        this
    }

    pub fn count(&mut self, generated: TokenId) {
        if self.counts_generated {
            self.entry(generated).times_generated += 1;
        }
    }

    pub fn to_vec(&self) -> Vec<Adjustment> {
        self.sorted.clone()
    }

    fn entry(&mut self, token: TokenId) -> &mut Adjustment {
        let index = self.sorted.partition_point(|entry| entry.token < token);
        if self.sorted.get(index).is_none_or(|entry| entry.token != token) {
            self.sorted.insert(index, blank(token));
        }
        &mut self.sorted[index]
    }
}

fn blank(token: TokenId) -> Adjustment {
    Adjustment { token, in_prompt: false, times_generated: 0, bias: 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(change: impl FnOnce(&mut Request)) -> Vec<(u32, bool, u32, f32)> {
        let mut request = Request::new([9, 2, 9].map(TokenId).to_vec(), 8);
        request.generated = [5, 2].map(TokenId).to_vec();
        change(&mut request);
        let mut adjustments = Adjustments::new(&request);
        adjustments.count(TokenId(5));
        let list = adjustments.to_vec();
        list.iter().map(|a| (a.token.0, a.in_prompt, a.times_generated, a.bias)).collect()
    }

    #[test]
    fn a_request_with_no_penalty_lists_only_its_biases() {
        assert_eq!(listed(|_| ()), []);
        let biased = listed(|r| r.logit_bias = vec![(TokenId(7), 1.0), (TokenId(2), -3.0)]);
        assert_eq!(biased, [(2, false, 0, -3.0), (7, false, 0, 1.0)]);
    }

    #[test]
    fn only_the_repetition_penalty_lists_the_prompt() {
        let frequency = listed(|r| r.sampling.frequency_penalty = 0.5);
        assert_eq!(frequency, [(2, false, 1, 0.0), (5, false, 2, 0.0)]);
        let repetition = listed(|r| r.sampling.repetition_penalty = 1.1);
        assert_eq!(repetition, [(2, true, 1, 0.0), (5, false, 2, 0.0), (9, true, 0, 0.0)]);
    }
}
