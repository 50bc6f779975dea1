//! The scores of a prompt's tokens, and its embedding, through the engine and against transformers.

use lazaret_backend::{BackendKind, Sampled};
use lazaret_engine::{Engine, Event, Request, RequestId, Scoring, Settings};

use crate::files::model;
use crate::reference::Reference;
use crate::route::Route;

/// In nats, for one token. The recordings are in f16, and so is much of the arithmetic.
const LIMIT: f64 = 0.06;

#[test]
fn scores_and_embeddings_agree_cached_or_not_on_the_cpu() {
    judge(Route { backend: BackendKind::Cpu, tuned: true });
}

#[test]
fn scores_and_embeddings_agree_cached_or_not_on_vulkan() {
    judge(Route { backend: BackendKind::Vulkan, tuned: true });
}

fn ask(engine: &mut Engine, request: &Request) -> (Vec<Sampled>, Vec<f32>) {
    engine.add(RequestId(0), request.clone()).unwrap();
    engine.run_until_idle().unwrap();
    let (mut scores, mut embedding) = (Vec::new(), Vec::new());
    for (_, event) in engine.take_events() {
        match event {
            Event::Scores(more) => scores.extend(more),
            Event::Embedding(vector) => embedding = vector,
            _ => {}
        }
    }
    (scores, embedding)
}

fn centred(values: Vec<f64>) -> Vec<f64> {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    values.into_iter().map(|value| value - mean).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn judge(route: Route) {
    let (graph, reference) =
        (model("random/qwen3").graph, Reference::read("transformers", "qwen3"));
    let mut engine = Engine::new(route.open(graph.clone(), 128), graph.vocab, Settings::default());
    let prompt = Request::new(reference.tokens.clone(), 0);
    let embed = Request { embed: true, ..prompt.clone() };
    let scored = |start| Request { scoring: Some(Scoring { start, top: 2 }), ..prompt.clone() };

    let embedding = ask(&mut engine, &embed).1;
    assert_eq!(ask(&mut engine, &embed).1, embedding);
    let scores = ask(&mut engine, &scored(1)).0;
    assert_eq!(ask(&mut engine, &scored(70)).0, scores[69..]);

    assert!(scores.iter().map(|score| &score.token).eq(&reference.tokens[1..]));
    for (position, score) in scores.iter().enumerate() {
        let judged = reference.logprobs(position);
        for &(token, logprob) in score.top.iter().chain([&(score.token, score.logprob)]) {
            assert!((f64::from(logprob) - judged[token.0 as usize]).abs() < LIMIT, "{position}");
        }
        assert!(judged.iter().all(|&other| other < f64::from(score.top[0].1) + LIMIT));
    }

    // The judge's logits are the head times the state after the final norm. The head has more rows
    // than columns, so they fix that state's direction.
    let embedding: Vec<f64> = embedding.into_iter().map(f64::from).collect();
    assert!((dot(&embedding, &embedding) - 1.0).abs() < 1e-5);
    let head = graph.tensor(graph.head.iter().rev().find_map(|op| op.weight()).unwrap());
    let head: Vec<f64> = head.to_f32().into_iter().map(f64::from).collect();
    let ours = centred(head.chunks(embedding.len()).map(|row| dot(row, &embedding)).collect());
    let judged = centred(reference.logprobs(127));
    let cosine = dot(&ours, &judged) / (dot(&ours, &ours) * dot(&judged, &judged)).sqrt();
    println!("{route:?}: the cosine is {cosine:.7}");
    assert!(cosine > 0.9999, "{cosine}");
}
