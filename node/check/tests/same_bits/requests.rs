//! The requests that every condition draws on.

use lazaret_backend::{Sampling, TokenId};
use lazaret_engine::Request;

/// Its prompt is several pages, and its answer crosses a page boundary.
pub const LONG: usize = 0;

/// These two have a prompt of under a page, and an answer that needs a second.
pub const GROWING: [usize; 2] = [1, 2];

pub const COUNT: usize = 64;

/// Odd ones are greedy; even ones are sampled. Most have penalties, and some biases.
pub fn request(index: usize, long_prompt: usize, vocab: usize) -> Request {
    let (prompt, max_tokens) = match index {
        LONG => (long_prompt, 12),
        _ if GROWING.contains(&index) => (54 + index, 16),
        _ => (1 + index % 3, 3),
    };
    let dice = Sampling { seed: index as u64, ..Sampling::GREEDY };
    let token = |position| TokenId((dice.random_bits(position) % vocab as u64) as u32);
    let mut request = Request::new((0..prompt).map(token).collect(), max_tokens);

    let mut sampling = Sampling { top_logprobs: [3, 0, 20][index % 3], ..dice };
    if index.is_multiple_of(2) {
        let (top_k, top_p, min_p) = [(0, 0.95, 0.0), (40, 0.9, 0.02), (0, 1.0, 0.0)][index % 3];
        sampling = Sampling { temperature: 1.1, top_k, top_p, min_p, ..sampling };
    }
    if index % 4 != 3 {
        sampling.repetition_penalty = 1.3;
        (sampling.frequency_penalty, sampling.presence_penalty) = (2.0, 0.4);
    }
    // Strong enough to be drawn again and again, until the penalties have worn the bias down.
    if index % 5 < 3 {
        request.logit_bias = (1000..1005).map(|at| (token(at), 20.0)).collect();
    }
    Request { sampling, ..request }
}
