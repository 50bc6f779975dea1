//! Every attention kernel at the lengths where kernels break.

use std::sync::Arc;

use lazaret_backend::{Backend, PAGE_TOKENS, Role, Step, Want};
use lazaret_graph::{Graph, Op, WeightType};
use lazaret_model::synthetic::{self, Shape};

use super::harness::*;

const LENGTHS: [usize; 10] = [1, 63, 64, 65, 256, 257, 2048, 2049, 2112, 4800];
const FILLED_PAGES: u32 = 3;

/// The logits of the last row at each length.
///
/// Filling thousands of positions would take a software device minutes. So three pages are filled,
/// and a long sequence is a jumble of those followed by a page of its own, still NaN past its end.
fn last_rows(backend: &mut dyn Backend, graph: &Graph, role: Role) -> Vec<f32> {
    let filled: Vec<u32> = (0..FILLED_PAGES).collect();
    let fill = span(&filled, 0, &tokens(graph, 2, filled.len() * PAGE_TOKENS), Want::Nothing);
    backend.run(&Step { role: Role::Prompt, spans: vec![fill] }, LIMIT).unwrap();

    let mut all = Vec::new();
    for (own_page, length) in (FILLED_PAGES..).zip(LENGTHS) {
        let (whole, rest) = ((length - 1) / PAGE_TOKENS, (length - 1) % PAGE_TOKENS);
        let own = tokens(graph, length as u64, rest + 1);
        // Its earlier rows are written as a sequence of their own, which costs no deep attention.
        if rest > 0 {
            let spans = vec![span(&[own_page], 0, &own[..rest], Want::Nothing)];
            backend.run(&Step { role: Role::Prompt, spans }, LIMIT).unwrap();
        }
        let mut pages: Vec<u32> =
            tokens(graph, 3, whole).iter().map(|token| token.0 % FILLED_PAGES).collect();
        pages.push(own_page);
        all.extend(logits(
            backend,
            role,
            vec![span(&pages, length - 1, &own[rest..], Want::Logits)],
        ));
    }
    all
}

fn check(head_dim: usize, groups: impl IntoIterator<Item = usize>) {
    for group in groups {
        let graph = Arc::new(magnified(1, head_dim, group));
        let expected = last_rows(&mut reference(&graph), &graph, Role::Generated);

        let mut gpu = Tested::open(&graph);
        let kernels: [(Role, &[&str], &str); 5] = [
            (Role::Generated, &[], "plain_attention"),
            (Role::Generated, &["grouped_attention"], "grouped_attention"),
            (Role::Generated, &["grouped_attention", "decode_split"], "decode_split"),
            (
                Role::Generated,
                &["grouped_attention", "decode_split", "decode_split_rope"],
                "decode_split_rope",
            ),
            (Role::Prompt, &["flash_attention", "rope_store"], "flash_attention"),
        ];
        for (role, flags, kernel) in kernels {
            gpu.keep_only(flags);
            let found = last_rows(&mut *gpu, &graph, role);
            assert_close(
                &graph,
                &found,
                &expected,
                FLOAT,
                &format!("{kernel}, group {group}, head {head_dim}"),
            );
            assert!(gpu.ran().contains(kernel));
        }
    }
}

/// A mean over thousands of random values is nearly zero, and would be lost beside the embedding.
/// So the last output projection is 64 times larger, and the logits depend on it above all.
fn magnified(layers: usize, head_dim: usize, group: usize) -> Graph {
    let kv_heads = if group <= 2 { 2 } else { 1 };
    let shape = Shape {
        layers,
        hidden: 32,
        heads: group * kv_heads,
        kv_heads,
        head_dim,
        ffn: 32,
        vocab: 64,
        ..Shape::TINY_QWEN3
    };
    let mut graph = synthetic::graph(&shape, WeightType::F32, group as u64);
    let attention = graph.body.iter().rposition(|op| matches!(op, Op::Attention(_))).unwrap();
    magnify(&mut graph, attention + 1, 64.0);
    graph
}

fn magnify(graph: &mut Graph, op: usize, factor: f32) {
    let tensor = &mut graph.tensors[graph.body[op].weight().unwrap().0];
    tensor.data =
        tensor.to_f32().iter().flat_map(|weight| (weight * factor).to_le_bytes()).collect();
}

#[test]
fn heads_of_64_are_right_at_every_length_in_groups_of_1_to_8() {
    check(64, 1..=8);
}

#[test]
fn heads_of_128_are_right_at_every_length_in_groups_of_1_to_8() {
    check(128, 1..=8);
}

#[test]
fn the_smallest_and_largest_heads_and_a_group_of_16_are_right() {
    check(32, [16]);
    check(256, [2]);
}

/// The layers have 32, 31 and 30 splits, whose second pages begin among the lengths.
#[test]
fn layers_with_different_numbers_of_splits_are_right_however_many_are_started() {
    let graph = Arc::new(magnified(3, 64, 2));
    let expected = last_rows(&mut reference(&graph), &graph, Role::Generated);
    let [needed, all] = [0, 1].map(|rows| {
        let tuning = format!(r#"{{"split_groups": 64, "all_splits_rows": {rows}}}"#);
        let mut gpu = Tested::tuned(&graph, &tuning);
        gpu.keep_only(&["decode_split", "decode_split_rope"]);
        let found = last_rows(&mut *gpu, &graph, Role::Generated);
        assert!(gpu.ran().contains("decode_split_rope"));
        found
    });
    assert_close(&graph, &all, &expected, FLOAT, "decode_split");
    assert!(all == needed);
}

/// Random weights give scores that are all alike. A trained model's are far apart, so that a late
/// position often outweighs all before it, and the sums so far have to shrink.
#[test]
fn scores_that_are_far_apart_are_right_and_have_the_same_bits_in_any_chunks() {
    const SHARPNESS: f32 = 12.0;
    let mut graph = magnified(1, 64, 4);
    let query_norm = graph.body.iter().position(|op| matches!(op, Op::HeadNorm(_))).unwrap();
    magnify(&mut graph, query_norm, SHARPNESS);
    let graph = Arc::new(graph);
    let all = tokens(&graph, 4, 4 * PAGE_TOKENS);
    let in_chunks = |backend: &mut dyn Backend, role, size| -> Vec<f32> {
        let spans = (0..).step_by(size).zip(all.chunks(size));
        let spans = spans.map(|(start, chunk)| span(&[0, 1, 2, 3], start, chunk, Want::Logits));
        spans.flat_map(|span| logits(backend, role, vec![span])).collect()
    };
    let expected = in_chunks(&mut reference(&graph), Role::Prompt, 64);

    let mut gpu = Tested::tuned(&graph, FEW_SPLITS);
    for (role, kernel) in [(Role::Prompt, "flash_attention"), (Role::Generated, "decode_split")] {
        gpu.keep_only(&[kernel]);
        let found = in_chunks(&mut *gpu, role, 64);
        assert_close(&graph, &found, &expected, SHARPNESS * FLOAT, kernel);
        assert!(found == in_chunks(&mut *gpu, role, 37), "{kernel} in other chunks");
        assert!(gpu.ran().contains(kernel));
    }
}
