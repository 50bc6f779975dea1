//! Whole models: every type, every architecture, every flag.

use std::collections::BTreeSet;
use std::sync::Arc;

use lazaret_backend::{Backend, BackendKind, Variant};
use lazaret_graph::{Graph, WeightType};
use lazaret_model::synthetic::{self, Mix, Shape};

use super::harness::*;

struct Case {
    graph: Arc<Graph>,
    expected: [Vec<f32>; 2],
}

impl Case {
    fn new(shape: Shape, mix: impl Into<Mix>) -> Self {
        let graph = Arc::new(synthetic::graph(&shape, mix, 7));
        Self { expected: short_run(&mut reference(&graph), &graph), graph }
    }

    #[track_caller]
    fn check(&self, gpu: &mut Tested, limits: [f32; 2], what: &str) {
        let found = short_run(&mut **gpu, &self.graph);
        for (role, name) in ["prompt", "generated"].iter().enumerate() {
            assert_close(
                &self.graph,
                &found[role],
                &self.expected[role],
                limits[role],
                &format!("{what}, {name}"),
            );
        }
    }
}

/// Its matrices all have one shape, and so share their shaders.
const SQUARE: Shape = Shape {
    layers: 1,
    hidden: 256,
    heads: 4,
    kv_heads: 4,
    head_dim: 64,
    ffn: 256,
    vocab: 256,
    ..Shape::TINY_LLAMA
};

#[test]
fn every_type_is_read_rightly_by_the_plain_matvec_and_gemm_kernels() {
    for kind in WeightType::ALL {
        let case = Case::new(SQUARE, kind);
        let mut gpu = Tested::open(&case.graph);
        gpu.keep_only(&[]);
        case.check(&mut gpu, [FLOAT / 4.0; 2], &format!("{kind}, plain"));
        gpu.keep_only(&["gemm", "matvec"]);
        case.check(
            &mut gpu,
            [if kind.is_quantised() { INT8 } else { FLOAT }; 2],
            &format!("{kind}, tuned"),
        );
        assert!(gpu.ran().is_superset(&["gemm", "matvec"].map(String::from).into()));
    }
}

#[test]
fn every_architecture_is_right_with_mixed_types_and_all_flags_on() {
    for shape in Shape::TINY {
        let case = Case::new(Shape { layers: 1, vocab: 256, ..shape }, Mix::Cycle);
        case.check(&mut Tested::open(&case.graph), [INT8; 2], shape.architecture);
    }
}

#[test]
fn unquantised_models_lose_nothing_but_f16_rounding() {
    for shape in [Shape::TINY_QWEN2, Shape::TINY_QWEN3MOE] {
        let case = Case::new(Shape { layers: 2, ..shape }, WeightType::BF16);
        case.check(&mut Tested::open(&case.graph), [FLOAT; 2], shape.architecture);
    }
}

#[test]
fn widths_that_fill_no_tile_or_run_are_right() {
    let odd = Shape {
        layers: 2,
        hidden: 352,
        heads: 3,
        kv_heads: 1,
        head_dim: 96,
        ffn: 160,
        vocab: 301,
        ..Shape::TINY_QWEN2
    };
    let mixture = Shape { architecture: "qwen3moe", experts: 7, experts_used: 3, ..odd };
    for shape in [odd, mixture] {
        let case = Case::new(shape, WeightType::Q5_1);
        case.check(&mut Tested::open(&case.graph), [INT8; 2], shape.architecture);
    }
}

#[test]
fn tiles_whose_sides_are_no_powers_of_two_are_right() {
    let tiles = "[[48, 96, 64, 16, 48]]";
    let tuning = format!(r#"{{"tiles": {tiles}, "expert_tiles": {tiles}}}"#);
    for shape in [Shape::TINY_QWEN2, Shape::TINY_QWEN3MOE] {
        let case = Case::new(Shape { layers: 2, vocab: 256, ..shape }, WeightType::Q8_0);
        let mut gpu = Tested::tuned(&case.graph, &tuning);
        case.check(&mut gpu, [INT8; 2], shape.architecture);
        assert!(gpu.ran().iter().any(|kernel| kernel.starts_with("gemm")));
    }
}

#[test]
fn any_one_flag_can_be_turned_off_and_every_variant_is_then_seen_to_run() {
    // The sampler has tests of its own.
    let mut ran = BTreeSet::from(["plain_sample".to_owned()]);
    let zaya = Shape { experts: 16, router: 256, ..Shape::TINY_ZAYA1 };
    for shape in [Shape::TINY_QWEN3, Shape::TINY_QWEN3MOE, zaya] {
        let case = Case::new(
            Shape { heads: 2, kv_heads: 1, head_dim: 128, vocab: 256, ..shape },
            WeightType::Q4_K,
        );
        let mut gpu = Tested::open(&case.graph);
        let used =
            BackendKind::Vulkan.tuned().iter().filter(|variant| gpu.plan().uses(variant.name));
        // ZAYA1 is here for the variants that it alone has.
        let is_wanted = |variant: &&Variant| shape != zaya || !ran.contains(variant.name);
        for variant in used.filter(is_wanted).collect::<Vec<_>>() {
            gpu.turn_off([variant.name]);
            case.check(&mut gpu, [INT8; 2], &format!("{} off", variant.name));
            let now = gpu.ran();
            assert!(!now.contains(variant.name), "{} ran while off", variant.name);
            assert!(
                now.contains(variant.fallback.unwrap()),
                "{} did not fall back: {now:?}",
                variant.name
            );
            ran.extend(now);
        }
        gpu.keep_only(&[]);
        case.check(&mut gpu, [FLOAT / 4.0; 2], "all off");
        ran.extend(gpu.ran());
    }
    let idle: Vec<_> = BackendKind::Vulkan
        .variants()
        .map(|v| v.name)
        .filter(|name| !ran.contains(*name))
        .collect();
    assert_eq!(idle, [""; 0]);
}

#[test]
fn a_device_with_no_subgroups_matrices_or_integer_dots_is_right() {
    let case = Case::new(Shape { vocab: 256, ..Shape::TINY_QWEN3MOE }, Mix::Iq4Xs);
    let mut gpu = Tested::tuned(&case.graph, r#"{"subgroups": false, "integer_dot": false}"#);
    case.check(&mut gpu, [INT8; 2], "bare");
    assert!(!gpu.plan().uses("gemm") && gpu.plan().uses("matvec_experts_up"));
}
