//! Each tuned variant against the plain ones, in whole models.

use std::sync::Arc;

use lazaret_backend::{Backend, BackendKind, Flags, Role, Variant};
use lazaret_cpu::CpuBackend;
use lazaret_graph::WeightType;
use lazaret_model::synthetic::{self, Mix, Shape};

use crate::{Text, open, without};

/// No multiple of a strip of weights.
const VOCAB: usize = 301;

fn model(shape: Shape, mix: impl Into<Mix>) -> CpuBackend {
    let graph = synthetic::graph(&Shape { vocab: VOCAB, ..shape }, mix, 2);
    open(&Arc::new(graph), 1, Flags::all_off(BackendKind::Cpu))
}

fn logits_under(backend: &mut CpuBackend, flags: &Flags, length: usize) -> Vec<f32> {
    backend.set_flags(flags).unwrap();
    let text = Text::new(0, 0..8);
    let prompt = text.feed(backend, Role::Prompt, 0..length / 2, 128);
    [prompt, text.feed(backend, Role::Generated, length / 2..length, 16)].concat()
}

/// The median over rows of the KL divergence: a row whose experts flip is far off, and rightly so.
fn divergence(expected: &[f32], got: &[f32]) -> f64 {
    let log_shares = |logits: &[f32]| {
        let total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
        logits.iter().map(|&logit| f64::from(logit) - total).collect::<Vec<_>>()
    };
    let row =
        |(p, q)| log_shares(p).iter().zip(log_shares(q)).map(|(p, q)| p.exp() * (p - q)).sum();
    let mut rows: Vec<f64> = expected.chunks(VOCAB).zip(got.chunks(VOCAB)).map(row).collect();
    rows.sort_by(f64::total_cmp);
    rows[rows.len() / 2]
}

/// `variant` and what it builds on, and no other tuned one.
fn only(variant: &Variant) -> Flags {
    let mut flags = Flags::all_off(BackendKind::Cpu);
    [variant.name].iter().chain(&variant.builds_on).for_each(|name| flags.set(name, true).unwrap());
    flags
}

#[test]
fn the_tuned_plan_is_near_the_plain_one_for_every_type_and_architecture() {
    for shape in Shape::TINY {
        for kind in WeightType::ALL {
            // Rounding cannot flip the choice of experts when every row takes them all.
            let experts = if kind.is_quantised() { shape.experts_used } else { shape.experts };
            let mut backend = model(Shape { experts, ..shape }, kind);
            let expected = logits_under(&mut backend, &Flags::all_off(BackendKind::Cpu), 24);
            let distance =
                divergence(&expected, &logits_under(&mut backend, &Flags::default(), 24));
            let limit = if kind.is_quantised() { 3e-3 } else { 1e-6 };
            assert!(distance < limit, "{} in {kind}: {distance}", shape.architecture);
        }
    }
}

#[test]
fn each_variant_runs_by_itself_and_is_near_the_plain_ones() {
    let mut unused: Vec<_> = BackendKind::Cpu.tuned().iter().map(|variant| variant.name).collect();
    for shape in Shape::TINY {
        for (mix, limit, length) in [(WeightType::F16.into(), 1e-6, 300), (Mix::Cycle, 3e-3, 24)] {
            let mut backend = model(shape, mix);
            let expected = logits_under(&mut backend, &Flags::all_off(BackendKind::Cpu), length);
            for variant in BackendKind::Cpu.tuned() {
                backend.take_usage();
                let distance =
                    divergence(&expected, &logits_under(&mut backend, &only(variant), length));
                assert!(distance < limit, "{} in {}: {distance}", variant.name, shape.architecture);
                let ran = backend.take_usage().contains_key(variant.name);
                assert_eq!(ran, backend.plan().uses(variant.name), "{}", variant.name);
                unused.retain(|&name| !(ran && name == variant.name));
            }
        }
    }
    assert_eq!(unused, [""; 0]);
}

#[test]
fn fusions_that_only_save_a_pass_keep_every_bit() {
    for shape in Shape::TINY {
        let mut backend = model(shape, Mix::Cycle);
        let expected = logits_under(&mut backend, &Flags::default(), 70);
        let unfused = without(&["matvec_qkv", "matvec_residual", "rope_store", "flash_attention"]);
        assert!(logits_under(&mut backend, &unfused, 70) == expected, "{}", shape.architecture);
    }
}

#[test]
fn widths_that_are_no_multiple_of_256_run() {
    let shape =
        Shape { hidden: 96, heads: 9, kv_heads: 3, head_dim: 32, ffn: 416, ..Shape::TINY_LLAMA };
    let mut backend = model(shape, Mix::Cycle);
    let expected = logits_under(&mut backend, &Flags::all_off(BackendKind::Cpu), 24);
    assert!(divergence(&expected, &logits_under(&mut backend, &Flags::default(), 24)) < 3e-3);
}
