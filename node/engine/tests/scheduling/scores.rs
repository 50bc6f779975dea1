//! Requests that want to know about their prompt: its tokens' log-probabilities, or its embedding.

use lazaret_backend::{Capacity, Limits};
use lazaret_engine::{Finish, Refusal, Request, RequestId, Scoring};

use crate::fake::{expected, figures};
use crate::rig::{LIMITS, Rig, request};

fn scored(start: usize, request: Request) -> Request {
    Request { scoring: Some(Scoring { start, top: 2 }), ..request }
}

#[test]
fn every_token_but_the_first_is_scored_although_the_prompt_is_cached() {
    let (mut rig, plain) = (Rig::new(LIMITS), request(1, 200, 3));
    rig.answer(&plain);
    for (start, cached) in [(0, 0), (1, 0), (128, 64), (129, 128), (200, 192), (999, 192)] {
        let answer = rig.answer(&scored(start, plain.clone()));
        let first = start.clamp(1, 200);
        let found = answer.scores.iter().map(|score| (&score.token, score.logprob));
        let wanted = plain.prompt[first..].iter().zip(figures(&plain.prompt).split_off(first - 1));
        assert!(found.eq(wanted), "from {start}");
        assert!(answer.scores.iter().all(|score| score.top.len() == 2));
        assert_eq!((answer.cached_tokens, &answer.tokens), (Some(cached), &expected(&plain, 0)));
    }
}

#[test]
fn a_prompt_that_fills_the_context_can_be_scored_with_no_answer() {
    let mut rig = Rig::new(Limits { capacity: Capacity { context: 64, pages: 1 }, ..LIMITS });
    for length in [1, 2, 64] {
        let answer = rig.answer(&scored(0, request(1, length, 0)));
        let ending = (answer.scores.len() as u32, answer.tokens.len(), answer.finish);
        assert_eq!(ending, (length - 1, 0, Some(Finish::Length)));
    }
}

#[test]
fn too_many_alternatives_are_refused() {
    let request = Request { scoring: Some(Scoring { start: 1, top: 21 }), ..request(1, 5, 1) };
    let refusal = Rig::new(LIMITS).engine.add(RequestId(0), request);
    assert!(matches!(refusal, Err(Refusal::Invalid(_))));
}

#[test]
fn an_embedding_is_taken_after_the_last_token_and_uses_the_cache() {
    let (mut rig, request) = (Rig::new(LIMITS), Request { embed: true, ..request(1, 192, 9) });
    for cached in [0, 128] {
        let answer = rig.answer(&request);
        assert_eq!(answer.embedding, Some(figures(&request.prompt).split_off(191)));
        let rest = (answer.cached_tokens, answer.tokens.len(), answer.finish);
        assert_eq!(rest, (Some(cached), 0, Some(Finish::Length)));
    }
}
