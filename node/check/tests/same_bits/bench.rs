//! The benchmark must time the rows that it says it does.

use std::sync::{Arc, Mutex};

use lazaret_backend::{Flags, KvRequest, Role, Sampling, Step};
use lazaret_check::{Bench, BenchError, Measurement};
use lazaret_cpu::{CpuBackend, CpuOptions};
use lazaret_engine::{Engine, Settings};
use lazaret_model::synthetic::{self, Mix, Shape};

use crate::watched::Watched;

fn bench(prompt_tokens: usize, generated_tokens: usize, depth: usize, streams: usize) -> Bench {
    let (depths, streams, sampling) = (vec![depth], vec![streams], Sampling::GREEDY);
    Bench { prompt_tokens, generated_tokens, depths, streams, repeats: 2, sampling, profile: false }
}

/// Each step as its role, where its first span starts, and its rows.
fn run(bench: &Bench) -> (Vec<Measurement>, Vec<(Role, usize, usize)>) {
    let graph = Arc::new(synthetic::graph(&Shape::TINY_LLAMA, Mix::Q4KM, 1));
    let kv = bench.size(KvRequest::default()).unwrap();
    let options = CpuOptions { threads: Some(1), kv, flags: Flags::default() };
    let backend: Box<dyn lazaret_backend::Backend> =
        Box::new(CpuBackend::open(graph.clone(), &options).unwrap());
    let (limits, steps) = (backend.limits(), Arc::<Mutex<Vec<Step>>>::default());
    let watched = Watched { inner: Arc::new(Mutex::new(backend)), limits, steps: steps.clone() };
    let mut engine = Engine::new(Box::new(watched), graph.vocab, Settings::default());
    let measured = bench.run(&mut engine, graph.vocab).unwrap().map(Result::unwrap).collect();
    assert_eq!(engine.load().preemptions, 0);
    let steps = steps.lock().unwrap();
    (measured, steps.iter().map(|step| (step.role, step.spans[0].start, step.rows())).collect())
}

#[test]
fn a_timed_prompt_runs_whole_each_time_and_only_its_depth_comes_from_the_cache() {
    let (_, steps) = run(&bench(70, 0, 100, 1));
    let (timed, rest_of_depth) = ((Role::Prompt, 100, 70), (Role::Prompt, 64, 36));
    assert_eq!(steps, [(Role::Prompt, 0, 100), timed, rest_of_depth, timed, rest_of_depth, timed]);
}

#[test]
fn all_streams_generate_together_from_their_depth_and_share_no_page() {
    let (_, steps) = run(&bench(0, 2, 127, 3));
    let timed = [(Role::Generated, 127, 3), (Role::Generated, 128, 3)];
    assert_eq!(steps[0], (Role::Prompt, 0, 3 * 127));
    assert_eq!((&steps[1..3], &steps[4..6], steps.len()), (&timed[..], &timed[..], 9));
}

#[test]
fn a_profile_is_one_more_run_and_counts_only_its_timed_steps() {
    let (measured, _) = run(&Bench { profile: true, ..bench(0, 3, 10, 1) });
    let profile = measured[0].profile.as_ref().unwrap();
    let embed = profile.iter().find(|line| line.kernel.starts_with("plain_embed")).unwrap();
    assert_eq!((measured[0].samples.len(), embed.dispatches), (2, 3));
    assert!((profile.iter().map(|line| line.share).sum::<f64>() - 1.0).abs() < 1e-9);
}

#[test]
fn a_context_too_small_for_the_run_is_refused_with_the_size_needed() {
    let asked = KvRequest { context: Some(512), tokens: None };
    let refusal = bench(512, 128, 0, 2).size(asked).unwrap_err();
    assert!(matches!(refusal, BenchError::NoRoom { context: 513, tokens: 1152 }));
}
