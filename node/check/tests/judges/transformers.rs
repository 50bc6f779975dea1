//! Against transformers in f32.

use std::sync::Arc;

use lazaret_backend::BackendKind;
use lazaret_graph::{Graph, Op, Rope, Route as Choice, Tensor};

use crate::files::{SMOLLM2_FOLDER, SMOLLM2_GGUF, model};
use crate::reference::Reference;
use crate::route::{Route, on_every_route};

const LIMIT: f64 = 0.001;
const QUANTISED_LIMIT: f64 = 0.02;

/// The cases of `tests/model_files/random_models.py`, and whether each is in shards.
const RANDOM: [(&str, bool); 12] = [
    ("llama", false),
    ("llama-biases", false),
    ("llama3", false),
    ("mistral", true),
    ("qwen2", false),
    ("qwen2-yarn", false),
    ("qwen3", false),
    ("qwen3-yarn", false),
    ("qwen3moe", true),
    ("qwen3moe-fused", false),
    ("zaya1", false),
    ("zaya1-fused", false),
];

/// One of each architecture, with both pairings, every bias and YaRN's magnitude among them.
const FEW: [(&str, &str); 5] = [
    ("random/llama-biases.gguf", "llama-biases"),
    ("random/qwen2-yarn", "qwen2-yarn"),
    ("random/qwen3", "qwen3"),
    ("random/qwen3moe", "qwen3moe"),
    ("random/zaya1-fused.gguf", "zaya1-fused"),
];

on_every_route!(
    random_models_agree_in_both_formats,
    #[ignore = "needs a GPU: lavapipe is too slow"]
    smollm2_agrees,
    #[ignore = "needs a GPU: lavapipe is too slow"]
    smollm2_in_q8_0_is_close,
);

fn assert_within(limit: f64, route: Route, file: &str, reference: &str) {
    let reference = Reference::read("transformers", reference);
    for divergence in route.judge(file, &model(file).graph, &reference) {
        assert!(divergence.mean <= limit, "{file}: {divergence}");
    }
}

fn random_models_agree_in_both_formats(route: Route) {
    if route.is_emulated() {
        return FEW.iter().for_each(|(file, name)| assert_within(LIMIT, route, file, name));
    }
    for (name, sharded) in RANDOM {
        let shard = if sharded { "-00001-of-00003" } else { "" };
        assert_within(LIMIT, route, &format!("random/{name}"), name);
        assert_within(LIMIT, route, &format!("random/{name}{shard}.gguf"), name);
    }
}

/// Shows that the references can tell, which is the same on any route.
fn assert_caught(name: &str, damage: &str, apply: impl Fn(&mut Rope)) {
    assert_graph_caught(name, damage, |graph| apply(&mut graph.rope));
}

fn assert_graph_caught(name: &str, damage: &str, apply: impl Fn(&mut Graph)) {
    let mut graph = Graph::clone(&model(&format!("random/{name}")).graph);
    apply(&mut graph);
    let route = Route { backend: BackendKind::Cpu, tuned: true };
    let (label, reference) = (format!("{name} {damage}"), Reference::read("transformers", name));
    for divergence in route.judge(&label, &Arc::new(graph), &reference) {
        assert!(divergence.mean > 10.0 * LIMIT, "{label}: {divergence}");
    }
}

#[test]
fn random_models_disagree_with_rope_removed() {
    for (name, _) in RANDOM {
        assert_caught(name, "without RoPE", |rope| rope.frequencies.fill(0.0));
    }
}

#[test]
fn scaled_models_disagree_with_the_scaling_removed() {
    for (name, base) in [("llama3", 5e5f32), ("qwen2-yarn", 1e4), ("qwen3-yarn", 5e4)] {
        assert_caught(name, "with unscaled frequencies", |rope| {
            let pairs = rope.frequencies.len();
            rope.frequencies = (0..pairs).map(|i| base.powf(-(i as f32) / pairs as f32)).collect();
        });
    }
    assert_caught("qwen3-yarn", "without YaRN's magnitude", |rope| rope.magnitude = 1.0);
}

#[test]
fn zaya1_disagrees_without_its_skip_expert_its_history_or_its_router_state() {
    for name in ["zaya1", "zaya1-fused"] {
        assert_graph_caught(name, "never skipping", |graph| {
            for op in &graph.body {
                if let Op::Route(Choice { balance: Some(id), .. }) = op {
                    let mut biases = graph.tensors[id.0].to_f32();
                    *biases.last_mut().unwrap() = -1.0;
                    graph.tensors[id.0] =
                        Tensor::of_floats(String::new(), [1, 1, biases.len()], &biases);
                }
            }
        });
        assert_graph_caught(name, "forgetting between steps", |graph| {
            graph.body.retain(|op| !matches!(op, Op::Remember(_)));
        });
        assert_graph_caught(name, "with each router on its own", |graph| {
            graph.body.retain(|op| !matches!(op, Op::Add(add) if add.into != graph.residual));
        });
    }
}

fn smollm2_agrees(route: Route) {
    assert_within(LIMIT, route, SMOLLM2_FOLDER, "smollm2");
}

fn smollm2_in_q8_0_is_close(route: Route) {
    assert_within(QUANTISED_LIMIT, route, SMOLLM2_GGUF, "smollm2");
}
