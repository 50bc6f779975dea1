//! What the `Backend` trait promises besides numbers.

use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::{
    Adjustment, Backend, Draw, Fault, Flags, Input, KvRequest, LoadError, Output, Plan, Role,
    Sampled, Sampling, Span, Step, TokenId, Want,
};
use lazaret_cpu::{CpuBackend, CpuOptions};
use lazaret_graph::Graph;
use lazaret_model::synthetic::{self, Mix, Shape};

use crate::{Text, open, run, without};

fn graph() -> Arc<Graph> {
    Arc::new(synthetic::graph(&Shape::TINY_QWEN3, Mix::Q4KM, 3))
}

/// Asks for a token, with `counted` as the answer so far.
fn token_after(counted: &[TokenId]) -> Want {
    let sampling =
        Sampling { temperature: 0.7, presence_penalty: 5.0, seed: 9, ..Sampling::GREEDY };
    let mut tokens = counted.to_vec();
    tokens.sort();
    let adjustment = |run: &[TokenId]| Adjustment {
        token: run[0],
        in_prompt: false,
        times_generated: run.len() as u32,
        bias: 0.0,
    };
    Want::Token(Draw {
        sampling,
        adjustments: tokens.chunk_by(|a, b| a == b).map(adjustment).collect(),
        mask: None,
    })
}

fn sampled(backend: &mut CpuBackend, role: Role, span: Span) -> Sampled {
    let Output::Token(sampled) = run(backend, role, vec![span]).remove(0) else {
        panic!("no token")
    };
    sampled
}

#[test]
fn feeding_back_the_drawn_token_is_the_same_as_naming_and_counting_it() {
    let mut backend = open(&graph(), 1, Flags::default());
    let mut answer = |by_slot: bool| {
        let text = Text::new(0, 3..4);
        let mut answer =
            vec![sampled(&mut backend, Role::Prompt, text.span(0..9, token_after(&[])))];
        for position in 9..30 {
            let tokens: Vec<_> = answer.iter().map(|sampled| sampled.token).collect();
            let (earlier, last) = tokens.split_at(tokens.len() - 1);
            let (input, counted) = match by_slot {
                true => (Input::Drawn, earlier),
                false => (Input::Tokens(last.to_vec()), &tokens[..]),
            };
            let span = Span { input, ..text.span(position..position + 1, token_after(counted)) };
            answer.push(sampled(&mut backend, Role::Generated, span));
        }
        answer
    };
    assert_eq!(answer(true), answer(false));
}

#[test]
fn nan_is_reported_for_its_own_span_and_leaves_token_zero_in_the_slot() {
    let mut backend = open(&graph(), 1, Flags::default());
    let (sound, spoilt) = (Text::new(0, 0..1), Text::new(0, 1..2));
    sampled(
        &mut backend,
        Role::Prompt,
        Text { slot: 1, ..sound.clone() }.span(0..3, token_after(&[])),
    );
    // The second span's first five positions were never written.
    let spans = vec![sound.span(0..5, token_after(&[])), spoilt.span(5..6, token_after(&[]))];
    let outputs = run(&mut backend, Role::Prompt, spans);
    assert!(matches!(outputs[..], [Output::Token(_), Output::NotFinite]), "{outputs:?}");

    let mut first_row = |input| {
        run(&mut backend, Role::Generated, vec![Span { input, ..spoilt.span(0..1, Want::Logits) }])
    };
    assert_eq!(first_row(Input::Drawn), first_row(Input::Tokens(vec![TokenId(0)])));
}

#[test]
fn a_bad_step_is_refused_and_the_back_end_goes_on() {
    let mut backend = open(&graph(), 1, Flags::default());
    let step = |span| Step { role: Role::Prompt, spans: vec![span] };
    let good = step(Text::new(0, 0..1).span(0..4, Want::Nothing));
    let refused = |result: Result<(), Fault>| matches!(result, Err(Fault::BadStep(_)));

    assert!(refused(backend.submit(&step(Text::new(0, 999..1000).span(0..4, Want::Nothing)))));
    assert!(refused(backend.collect(Duration::ZERO).map(drop)));
    backend.submit(&good).unwrap();
    assert!(refused(backend.submit(&good)));
    assert!(refused(backend.set_flags(&Flags::default())));
    assert_eq!(backend.collect(Duration::ZERO).unwrap(), [Output::Nothing]);
}

#[test]
fn usage_counts_each_variant_and_times_it_only_while_profiling() {
    let graph = graph();
    let mut backend = open(&graph, 1, Flags::default());
    for profiling in [false, true] {
        backend.set_profiling(profiling);
        sampled(&mut backend, Role::Generated, Text::new(0, 0..1).span(0..10, token_after(&[])));
        let usage = backend.take_usage();
        assert_eq!(usage["decode_split"].dispatches, 2);
        assert_eq!(usage["decode_split"].bytes, 10 * graph.attention.kv_bytes_per_token());
        assert_eq!(usage["plain_sample"].dispatches, 1);
        assert!(!usage.contains_key("flash_attention"));
        assert_eq!(usage["matvec"].seconds > 0.0, profiling);
    }
    assert!(backend.take_usage().is_empty());
}

#[test]
fn a_plan_made_with_nothing_loaded_is_the_one_that_runs() {
    let (graph, flags) = (graph(), without(&["decode_split"]));
    let mut backend = open(&graph, 1, Flags::default());
    backend.set_flags(&flags).unwrap();
    assert_eq!(backend.plan(), &Plan::new(&graph, &lazaret_cpu::device(), &flags));
    assert!(backend.plan().uses("grouped_attention") && !backend.plan().uses("decode_split"));
}

#[test]
fn a_cache_larger_than_memory_and_zero_threads_are_refused() {
    let kv = KvRequest { context: Some(1 << 40), tokens: None };
    let refusal = |options| CpuBackend::open(graph(), &options).err().unwrap();
    assert!(matches!(
        refusal(CpuOptions { kv, ..CpuOptions::default() }),
        LoadError::DoesNotFit { .. }
    ));
    let no_threads = refusal(CpuOptions { threads: Some(0), ..CpuOptions::default() });
    assert!(no_threads.to_string().contains("--threads"), "{no_threads}");
}
