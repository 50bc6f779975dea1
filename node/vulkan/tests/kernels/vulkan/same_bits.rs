//! A row's logits do not depend on its company, its chunk or its pages.

use std::sync::Arc;

use lazaret_backend::{Role, Want};
use lazaret_graph::{Graph, WeightType};
use lazaret_model::synthetic::{self, Mix, Shape};

use super::harness::*;

const LENGTH: usize = 140;

fn bits(logits: &[f32]) -> Vec<u32> {
    logits.iter().map(|logit| logit.to_bits()).collect()
}

/// One sequence's logits, in chunks of the given sizes over and over. Beside each chunk run
/// `company` rows of other sequences.
fn in_chunks(
    gpu: &mut Tested,
    graph: &Graph,
    role: Role,
    sizes: &[usize],
    company: usize,
    pages: &[u32],
) -> Vec<u32> {
    let all = tokens(graph, 5, LENGTH);
    let (mut found, mut start) = (Vec::new(), 0);
    gpu.poison().unwrap();
    for size in sizes.iter().cycle() {
        let end = (start + size).min(LENGTH);
        let others = tokens(graph, start as u64, company);
        let mut spans: Vec<_> = (10..)
            .zip(others)
            .map(|(page, token)| span(&[page], 0, &[token], Want::Nothing))
            .collect();
        spans.insert(company / 2, span(pages, start, &all[start..end], Want::Logits));
        found.extend(bits(&logits(&mut **gpu, role, spans)));
        if end == LENGTH {
            break;
        }
        start = end;
    }
    found
}

fn check(shape: Shape, mix: impl Into<Mix>, tuning: &str) {
    let graph = Arc::new(synthetic::graph(&Shape { vocab: 256, ..shape }, mix, 3));
    let mut gpu = Tested::tuned(&graph, tuning);
    for role in [Role::Prompt, Role::Generated] {
        let whole = in_chunks(&mut gpu, &graph, role, &[64], 0, &[0, 1, 2]);
        assert!(whole.iter().all(|&bits| f32::from_bits(bits).is_finite()));
        let others: [(&[usize], usize); 3] =
            [(&[1, 1, 2, 3, 7, 13, 33], 0), (&[1, 30], 2), (&[1, 1, 40], 23)];
        for (sizes, company) in others {
            let found = in_chunks(&mut gpu, &graph, role, sizes, company, &[7, 4, 5]);
            let first =
                found.iter().zip(&whole).position(|(a, b)| a != b).map(|at| at / graph.vocab);
            assert_eq!(
                first, None,
                "the first {role:?} row that differs in chunks of {sizes:?} beside {company}"
            );
        }
    }
}

#[test]
fn a_dense_model_gives_the_same_bits_in_any_batch() {
    check(Shape::TINY_QWEN3, Mix::Q4KM, FEW_SPLITS);
}

#[test]
fn an_unquantised_model_gives_the_same_bits_in_any_batch() {
    check(Shape::TINY_QWEN2, WeightType::F16, "{}");
}

#[test]
fn a_mixture_gives_the_same_bits_in_any_batch() {
    // So few threads that, in a small batch, a team takes several runs of its expert.
    let long_teams = r#"{"unsorted_threads": 500, "min_teams": 1}"#;
    check(Shape { heads: 4, head_dim: 64, ..Shape::TINY_QWEN3MOE }, Mix::Q4KM, long_teams);
}

#[test]
#[ignore = "needs a GPU: lavapipe is too slow"]
fn a_model_with_a_history_gives_the_same_bits_in_any_batch() {
    check(Shape { layers: 2, hidden: 256, ffn: 256, ..Shape::ZAYA1_8B }, Mix::Q4KM, "{}");
}

#[test]
fn a_device_without_matrices_gives_the_same_bits_in_any_batch() {
    // With this many cores, a lone row has more copies of the IQ4 table than a batch.
    let tuning = r#"{"matrices": false, "cores": 64, "iq4_copies": 4, "lone_iq4_copies": 32}"#;
    check(Shape::TINY_LLAMA, Mix::Iq4Xs, tuning);
}
