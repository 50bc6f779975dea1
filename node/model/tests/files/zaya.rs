//! What ZAYA1's files may say, and the fused tensors that they have.

use lazaret_graph::{Tensor, WeightType};
use serde_json::json;

use crate::assert_refused;
use crate::writer::{Folder, Gguf, LEAST_MIXTURE};

#[test]
fn a_folder_of_a_variant_that_the_kernels_cannot_follow_is_refused_by_name() {
    for (settings, words) in [
        (json!({ "cca_time1": 3 }), "cca_time1 = 3"),
        (json!({ "attention_bias": true }), "attention_bias = true"),
        (json!({ "lm_head_bias": true }), "lm_head_bias = true"),
        (json!({ "layer_types": ["hybrid_sliding"] }), "layer type \"hybrid_sliding\""),
        (json!({ "rope_parameters": { "rope_theta": 5 } }), "\"rope_parameters.hybrid\""),
        (json!({}), "no tensor \"model.input_hidden_states_scale\""),
    ] {
        let zaya = json!({ "model_type": "zaya", "num_key_value_heads": 1 });
        let folder = Folder::new().with("config.json", zaya).with("config.json", settings);
        assert_refused(folder.open(), words);
    }
}

#[test]
fn a_gguf_file_of_a_variant_that_the_kernels_cannot_follow_is_refused_by_name() {
    for (key, value, words) in [
        ("ssm.conv_kernel", 3, "conv_kernel = 3"),
        ("attention.sliding_window", 512, "sliding_window = 512"),
        ("rope.dimension_count", 34, "turns 34 of a head's 32"),
        ("rope.dimension_count", 15, "turns 15 of a head's 32"),
        ("rope.dimension_count", 16, "no tensor \"res_scale_in.weight\""),
    ] {
        let mut file = Gguf::new(&LEAST_MIXTURE, WeightType::F32);
        let renamed = |(key, value): (String, _)| (key.replace("qwen3moe", "zaya1"), value);
        file.settings = file.settings.into_iter().map(renamed).collect();
        let file = file.with("general.architecture", "zaya1").with("zaya1.router_hidden_size", 32);
        assert_refused(file.with(&format!("zaya1.{key}"), value).open(), words);
    }
}

/// The least mixture, with each matrix of `parts` above the next one's in a tensor called `name`.
fn with_fused(name: &str, parts: &[&str]) -> Gguf {
    let mut file = Gguf::new(&LEAST_MIXTURE, WeightType::Q8_0);
    let named = |part: &str| format!("blk.0.{part}.weight");
    let find = |part: &&str| file.tensors.iter().find(|(t, _)| t.name == named(part)).cloned();
    let each: Vec<_> = parts.iter().filter_map(find).collect();
    file.tensors.retain(|(tensor, _)| each.iter().all(|(part, _)| part.name != tensor.name));
    let (first, number) = each[0].clone();
    let matrices = (0..first.matrices).flat_map(|m| each.iter().map(move |(t, _)| t.matrix(m)));
    let data = matrices.collect::<Vec<_>>().concat().into();
    let rows = each.iter().map(|(tensor, _)| tensor.rows).sum();
    file.tensors.push((Tensor { name: named(name), rows, data, ..first }, number));
    file
}

#[test]
fn fused_tensors_give_the_same_weights_as_separate_ones_with_no_copy() {
    let weights = |file: Gguf| file.open().unwrap().graph.tensors.clone();
    let floats = |tensors: &[Tensor]| tensors.iter().map(Tensor::to_f32).collect::<Vec<_>>();
    let separate = floats(&weights(Gguf::new(&LEAST_MIXTURE, WeightType::Q8_0)));
    let qkv = weights(with_fused("attn_qkv", &["attn_q", "attn_k", "attn_v"]));
    let gate_up = weights(with_fused("ffn_gate_up_exps", &["ffn_gate_exps", "ffn_up_exps"]));
    assert!(floats(&qkv) == separate && floats(&gate_up) == separate);

    let find = |part| gate_up.iter().find(|tensor| tensor.name.contains(part)).unwrap();
    let (gate, up) = (find("ffn_gate_exps"), find("ffn_up_exps"));
    assert_eq!(gate.matrix(1).as_ptr(), up.matrix(0).as_ptr_range().end);
}

#[test]
fn a_fused_tensor_of_the_wrong_height_is_refused() {
    for (name, parts, words) in [
        ("attn_qkv", &["attn_q", "attn_k", "attn_v", "attn_v"][..], "no use for the tensor"),
        ("ffn_gate_up_exps", &["ffn_gate_exps"], "sizes call for [2, 64, 32]"),
    ] {
        assert_refused(with_fused(name, parts).open(), words);
    }
}
