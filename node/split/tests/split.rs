//! Two CPU back ends that share a model must give the very bits that one gives.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::{
    Backend, BackendKind, Device, Fault, Feature, Flags, Input, KvRequest, Output, PageId, Paged,
    Role, Sampling, Slot, Span, Step, TokenId, Want,
};
use lazaret_cpu::{CpuBackend, CpuOptions};
use lazaret_graph::{Graph, WeightType};
use lazaret_model::synthetic::{self, Shape};
use lazaret_split::{HandOver, Layered};

const LIMIT: Duration = Duration::from_secs(600);

fn graph(shape: Shape) -> Graph {
    synthetic::graph(&Shape { layers: 3, vocab: 256, ..shape }, WeightType::Q8_0, 5)
}

fn whole(graph: &Graph) -> CpuBackend {
    let kv = KvRequest { context: Some(256), tokens: Some(512) };
    let options = CpuOptions { threads: Some(1), kv, flags: Flags::default() };
    let mut backend = CpuBackend::open(Arc::new(graph.clone()), &options).unwrap();
    backend.poison_cache();
    backend
}

fn layered(graph: &Graph, cut: usize) -> Layered {
    let [before, after] = graph.cut(cut);
    Layered::new(whole(&before), Box::new(whole(&after)), [&before, &after])
}

fn hand_over(prefill: impl Paged + 'static, decoder: impl Paged + 'static) -> HandOver {
    HandOver::new(Box::new(prefill), Box::new(decoder), 256)
}

/// Two sequences, whose prompts end one position into a page and at a page's end, with every kind
/// of output. Each token that is drawn is fed back, under a penalty that outweighs any logit.
fn steps() -> Vec<Step> {
    let tokens = |range: std::ops::Range<u32>| range.map(|at| TokenId(at * 7 % 256)).collect();
    let given = |range| Input::Tokens(tokens(range));
    let draw = || {
        let sampling = Sampling { frequency_penalty: -50.0, top_logprobs: 3, ..Sampling::GREEDY };
        Want::Token(sampling.into())
    };
    let span = |slot: u32, start, input, want| {
        let pages = vec![PageId(5 - slot), PageId(slot)];
        Span { slot: Slot(slot), start, input, pages, want }
    };
    let scores = Want::Scores { next: tokens(1..4), top: 2 };
    let prompts = [
        vec![span(0, 0, given(0..30), scores), span(1, 0, given(9..12), Want::Embedding)],
        vec![span(0, 30, given(30..65), draw()), span(1, 3, given(12..73), draw())],
    ];
    let generated = [
        vec![span(0, 65, Input::Drawn, draw()), span(1, 64, Input::Drawn, draw())],
        vec![span(1, 65, Input::Drawn, draw()), span(0, 66, given(0..3), Want::Logits)],
    ];
    let steps = |role, all: [Vec<Span>; 2]| all.map(|spans| Step { role, spans });
    [steps(Role::Prompt, prompts), steps(Role::Generated, generated)].concat()
}

/// Floats print with enough digits to tell any two apart.
fn answers(backend: &mut dyn Backend) -> String {
    let outputs = steps().into_iter().flat_map(|step| backend.run(&step, LIMIT).unwrap());
    let outputs: Vec<_> = outputs.collect();
    assert!(!outputs.contains(&Output::NotFinite));
    format!("{outputs:?}")
}

#[test]
fn every_architecture_gives_the_same_bits_at_every_cut_and_across_a_hand_over() {
    for shape in Shape::TINY {
        let (graph, name) = (graph(shape), shape.architecture);
        let expected = answers(&mut whole(&graph));
        for cut in 1..3 {
            assert!(answers(&mut layered(&graph, cut)) == expected, "{name} cut at {cut}");
        }
        let mut both = hand_over(layered(&graph, 2), layered(&graph, 1));
        assert!(answers(&mut both) == expected, "{name} handed over");
    }
}

#[test]
fn each_part_keeps_only_its_own_weights_and_zayas_router_state_crosses_the_cut() {
    for (shape, crossing) in [(Shape::TINY_LLAMA, 1), (Shape::TINY_ZAYA1, 2)] {
        let graph = graph(shape);
        let [before, after] = graph.cut(2);
        assert_eq!([&graph, &before, &after].map(|it| it.inputs().len()), [0, 0, crossing]);
        assert_eq!(
            before.tensors.len() + after.tensors.len(),
            graph.tensors.len() + usize::from(shape.tied)
        );
        assert_eq!(graph.tensors_before(2).len(), graph.tensors.len() - after.tensors.len());
    }
}

#[test]
fn flags_reach_both_members() {
    let (graph, plain) = (graph(Shape::TINY_QWEN3), Flags::all_off(BackendKind::Cpu));
    let (mut one, mut many) = (whole(&graph), hand_over(layered(&graph, 1), whole(&graph)));
    let tuned = answers(&mut one);
    one.set_flags(&plain).unwrap();
    many.set_flags(&plain).unwrap();
    let expected = answers(&mut one);
    assert!(expected != tuned && answers(&mut many) == expected);
    assert!(!many.plan().uses("matvec"));
    assert!(many.take_usage().keys().all(|kernel| kernel.starts_with("plain_")));
}

#[test]
fn each_role_runs_on_its_own_device_alone() {
    let graph = graph(Shape::TINY_QWEN3);
    let mut backend = hand_over(whole(&graph), whole(&graph));
    for step in steps() {
        backend.run(&step, LIMIT).unwrap();
        let usage = backend.take_usage();
        let on_prefill = usage.keys().filter(|kernel| kernel.ends_with(" for prompts")).count();
        assert!(!usage.is_empty());
        assert_eq!(on_prefill, if step.role == Role::Prompt { usage.len() } else { 0 });
    }
}

#[test]
fn a_bad_step_is_refused_and_changes_nothing() {
    let graph = graph(Shape::TINY_QWEN3);
    let expected = answers(&mut whole(&graph));
    let both: [Box<dyn Backend>; 2] =
        [Box::new(layered(&graph, 1)), Box::new(hand_over(whole(&graph), whole(&graph)))];
    for mut backend in both {
        let mut step = steps().remove(2);
        step.spans[0].slot = Slot(u32::MAX);
        assert!(matches!(backend.submit(&step), Err(Fault::BadStep(_))));
        assert!(matches!(backend.collect(LIMIT), Err(Fault::BadStep(_))));
        assert!(answers(&mut *backend) == expected);
    }
    let [_, after] = graph.cut(1);
    assert!(matches!(whole(&after).submit(&steps()[0]), Err(Fault::BadStep(_))));
}

#[test]
fn a_kernel_that_only_the_cpu_can_run_is_still_the_pairs() {
    let cpu = lazaret_cpu::device();
    let gpu = Device { backend: BackendKind::Vulkan, class: "a GPU".into(), ..cpu.clone() };
    for pair in [Layered::device_of(&cpu, &gpu, 1), HandOver::device_of(&gpu, &cpu)] {
        let lacks = |name| pair.lacks(pair.backend.variant(name).unwrap());
        assert_eq!([lacks("flash_attention"), lacks("gemm")], [None, Some(Feature::Matrices)]);
        assert_eq!(pair.class, gpu.class);
        assert!(BackendKind::Cpu.tuned().iter().all(|it| pair.backend.variant(it.name).is_some()));
    }
}
