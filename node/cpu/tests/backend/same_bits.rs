//! A row's logits depend on its role, its position and the tokens up to it, and on nothing else.

use std::sync::Arc;

use lazaret_backend::{BackendKind, Flags, Role, Want};
use lazaret_cpu::CpuBackend;
use lazaret_graph::Graph;
use lazaret_model::synthetic::{self, Mix, Shape};

use crate::{Text, logits, open, run, without};

const VOCAB: usize = 251;

/// The answer crosses a page and a split of the cache.
const PROMPT: usize = 245;
const END: usize = 275;

/// Every architecture, with every type of weight, under the tuned, the unfused and the plain plan.
fn for_each_plan(test: impl Fn(&Arc<Graph>, &Flags, &str)) {
    let unfused =
        ["matvec_qkv", "matvec_swiglu", "matvec_residual", "decode_split", "flash_attention"];
    for shape in Shape::TINY {
        let graph = Arc::new(synthetic::graph(&Shape { vocab: VOCAB, ..shape }, Mix::Cycle, 1));
        test(&graph, &Flags::default(), shape.architecture);
        if shape == Shape::TINY_QWEN2 {
            test(&graph, &without(&unfused), "qwen2, unfused");
        }
        if shape == Shape::TINY_QWEN3MOE {
            test(&graph, &Flags::all_off(BackendKind::Cpu), "qwen3moe, plain");
        }
    }
}

fn prompt_and_answer(backend: &mut CpuBackend, text: &Text, chunks: [usize; 2]) -> Vec<f32> {
    let prompt = text.feed(backend, Role::Prompt, 0..PROMPT, chunks[0]);
    [prompt, text.feed(backend, Role::Generated, PROMPT..END, chunks[1])].concat()
}

fn same(a: &[f32], b: &[f32]) -> bool {
    a.iter().map(|x| x.to_bits()).eq(b.iter().map(|x| x.to_bits()))
}

#[test]
fn chunks_replays_pages_and_threads_change_nothing() {
    for_each_plan(|graph, flags, case| {
        let expected =
            prompt_and_answer(&mut open(graph, 1, flags.clone()), &Text::new(0, 0..5), [128, 1]);
        for (threads, chunks) in [(1, [1, 30]), (2, [63, 1]), (3, [50, 7]), (7, [100, 2])] {
            let mut backend = open(graph, threads, flags.clone());
            let text = Text::new(0, [9, 2, 150, 4, 0]);
            // The pages hold another sequence's leavings.
            Text { seed: 5, ..text.clone() }.feed(&mut backend, Role::Prompt, 0..70, 70);
            let got = prompt_and_answer(&mut backend, &text, chunks);
            assert!(same(&got, &expected), "{case}: {threads} threads, chunks of {chunks:?}");
        }
    });
}

#[test]
fn a_batch_of_any_size_gives_each_sequence_what_it_gets_alone() {
    for_each_plan(|graph, flags, case| {
        let mut backend = open(graph, 2, flags.clone());
        // They share four pages of one prompt, as if from the prefix cache, and then differ.
        Text::new(0, 0..4).feed(&mut backend, Role::Prompt, 0..256, 128);
        let start = |index: usize| [0, 64, 192, 256][index % 4];
        let text =
            |index: usize, own: u32| Text::new(index, (0..start(index) as u32 / 64).chain([own]));
        for role in [Role::Prompt, Role::Generated] {
            let rows = |index: usize| start(index)..start(index) + 1 + index % 5 / 3;
            let alone = |index| text(index, 4).feed(&mut backend, role, rows(index), 1);
            let expected: Vec<_> = (0..64).map(alone).collect();
            for size in [2, 3, 4, 5, 6, 7, 8, 13, 16, 31, 32, 33, 49, 64] {
                let span = |index| text(index, 5 + index as u32).span(rows(index), Want::Logits);
                let outputs = run(&mut backend, role, (64 - size..64).map(span).collect());
                for (output, expected) in outputs.into_iter().zip(&expected[64 - size..]) {
                    assert!(same(&logits(output), expected), "{case}: {size} in the role {role:?}");
                }
            }
        }
    });
}

#[test]
fn rows_that_want_nothing_change_nothing_for_those_that_do() {
    for_each_plan(|graph, flags, case| {
        let mut backend = open(graph, 2, flags.clone());
        let expected = Text::new(0, 0..1).feed(&mut backend, Role::Prompt, 0..40, 40);
        let spans = vec![
            Text::new(1, 1..9).span(0..470, Want::Nothing),
            Text::new(0, 9..10).span(0..40, Want::Logits),
            Text::new(2, 10..11).span(0..2, Want::Nothing),
        ];
        assert!(
            same(&logits(run(&mut backend, Role::Prompt, spans).remove(1)), &expected),
            "{case}"
        );
    });
}
