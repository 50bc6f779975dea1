use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use lazaret_backend::{KvRequest, LoadError, Memory};
use lazaret_graph::WeightType;
use lazaret_model::synthetic::{Mix, Shape};
use lazaret_model::{Model, Problem};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::writer::{Gguf, LEAST, open_bytes};
use crate::{assert_refused, open};

fn three_shards() -> (TempDir, Vec<PathBuf>) {
    let (folder, whole) = (tempfile::tempdir().unwrap(), Gguf::least());
    let write = |index: usize| {
        let settings = if index == 0 { whole.settings.clone() } else { Default::default() };
        let tensors = whole.tensors.iter().skip(index).step_by(3).cloned().collect();
        let shard = Gguf { settings, tensors }.with("split.no", index).with("split.count", 3);
        let path = folder.path().join(format!("m-0000{}-of-00003.gguf", index + 1));
        fs::write(&path, shard.bytes()).unwrap();
        path
    };
    let paths = (0..3).map(write).collect();
    (folder, paths)
}

fn weights(model: &Model) -> Vec<(&str, &[u8])> {
    model.graph.tensors.iter().map(|tensor| (&*tensor.name, &*tensor.data)).collect()
}

#[test]
fn all_shards_load_from_any_one_of_them() {
    let ((_folder, shards), whole) = (three_shards(), Gguf::least().open().unwrap());
    let models: Vec<Model> = shards.iter().map(|shard| open(shard).unwrap()).collect();
    for model in &models {
        assert_eq!(weights(model), weights(&whole));
        assert_eq!(model.content_hash(), models[0].content_hash());
    }
}

#[test]
fn a_shard_that_is_missing_misplaced_or_renamed_is_named() {
    let (folder, shards) = three_shards();
    fs::remove_file(&shards[1]).unwrap();
    assert_refused(open(&shards[0]), "m-00002-of-00003.gguf is missing");
    fs::copy(&shards[2], &shards[1]).unwrap();
    assert_refused(open(&shards[0]), "00002-of-00003.gguf cannot be loaded: its header says");
    let renamed = folder.path().join("m.gguf");
    fs::rename(&shards[0], &renamed).unwrap();
    assert_refused(open(&renamed), "end its name in -00001-of-00003.gguf");
}

#[test]
fn with_no_output_weight_the_embedding_is_used() {
    for tied in [true, false] {
        let graph = Gguf::new(&Shape { tied, ..LEAST }, WeightType::F16).open().unwrap().graph;
        assert_eq!(graph.head[1].weight() == graph.body[0].weight(), tied);
    }
}

#[test]
fn a_stated_key_length_wins_over_hidden_size_by_heads() {
    let model = Gguf::new(&Shape { head_dim: 128, ..LEAST }, WeightType::F16).open().unwrap();
    assert_eq!(model.graph.attention.head_dim, 128);
}

#[test]
fn a_width_that_is_no_multiple_of_256_loads_with_types_that_differ_by_tensor() {
    let model = Gguf::new(&Shape { hidden: 576, ffn: 256, ..LEAST }, Mix::Q4KM).open().unwrap();
    let kinds: BTreeSet<_> = model.graph.tensors.iter().map(|tensor| tensor.kind).collect();
    assert_eq!(
        kinds,
        [WeightType::F32, WeightType::Q8_0, WeightType::Q5_0, WeightType::Q6_K].into()
    );
}

#[test]
fn every_type_loads() {
    let shape = Shape { layers: 3, hidden: 256, ffn: 256, heads: 8, ..LEAST };
    let file = Gguf::new(&shape, Mix::Cycle);
    let kinds: Vec<_> = file.open().unwrap().graph.tensors.iter().map(|t| t.kind).collect();
    assert!(kinds.iter().eq(file.tensors.iter().map(|(tensor, _)| &tensor.kind)));
    assert_eq!(BTreeSet::from_iter(kinds).len(), WeightType::ALL.len());
}

#[test]
fn every_end_token_is_on_the_card() {
    assert_eq!(Gguf::least().open().unwrap().card.end_tokens, [3, 4]);
    let card = Gguf::least().with("tokenizer.ggml.eot_token_id", 6).open().unwrap().card;
    assert_eq!((card.end_tokens, card.eos_token.unwrap()), (vec![3, 4, 6], "<|im_end|>".into()));
}

#[test]
fn the_card_has_the_templates_the_bos_rule_and_the_sampling_defaults() {
    let file = (Gguf::least().with("tokenizer.ggml.bos_token_id", 3))
        .with("tokenizer.chat_template", "chat")
        .with("tokenizer.chat_template.tool_use", "tools")
        .with("general.sampling.temp", 0.5)
        .with("general.sampling.top_k", 20);
    let card = file.open().unwrap().card;
    assert_eq!(
        (card.chat_template.unwrap(), card.tool_chat_template.unwrap()),
        ("chat".into(), "tools".into())
    );
    assert_eq!((card.sampling.temperature, card.sampling.top_k), (Some(0.5), Some(20)));
    assert!(!card.add_bos);
    let llama3 = file.with("tokenizer.ggml.pre", "llama-bpe");
    assert!(llama3.open().unwrap().card.add_bos);
    assert!(!llama3.with("tokenizer.ggml.add_bos_token", false).open().unwrap().card.add_bos);
}

#[test]
fn what_is_unknown_is_refused_by_name() {
    for (key, value, words) in [
        ("general.architecture", json!("mamba"), "architecture \"mamba\""),
        ("general.architecture", json!("a\nb"), r#"architecture "a\nb""#),
        ("tokenizer.ggml.pre", json!("novel"), "pre-tokenizer \"novel\""),
        ("tokenizer.ggml.pre", json!("default"), "pre-tokenizer \"default\""),
        ("tokenizer.ggml.model", json!("bert"), "tokenizer \"bert\""),
        ("qwen3.rope.scaling.type", json!("longrope"), "RoPE scaling \"longrope\""),
        ("qwen3.rope.dimension_count", json!(16), "rope.dimension_count = 16"),
        ("qwen3.attention.head_count", json!([2, 2]), "\"qwen3.attention.head_count\" is wrong"),
        ("qwen3.expert_count", json!(8), "0 of 8 experts"),
    ] {
        assert_refused(Gguf::least().with(key, value).open(), words);
    }
    for (number, words) in [(16, "tensor type \"IQ2_XXS\""), (999, "tensor type \"number 999\"")] {
        let mut file = Gguf::least();
        file.tensors[0].1 = number;
        assert_refused(file.open(), words);
    }
}

#[test]
fn a_tensor_that_is_absent_misshapen_or_unused_is_named() {
    let mut file = Gguf::least();
    let (mut extra, number) = file.tensors.remove(1);
    assert_refused(file.open(), "has no tensor \"blk.0.attn_norm.weight\"");
    let mut file = Gguf::least();
    extra.name = "blk.0.post_norm.weight".into();
    file.tensors.push((extra, number));
    assert_refused(file.open(), "no use for the tensor \"blk.0.post_norm.weight\"");
    let wider = Gguf::least().with("qwen3.feed_forward_length", 64);
    assert_refused(wider.open(), "\"blk.0.ffn_gate.weight\" has the shape [1, 32, 32]");
}

#[test]
fn a_download_cut_off_anywhere_says_so() {
    let bytes = Gguf::least().bytes();
    for length in (0..bytes.len()).step_by(7).chain([bytes.len() - 1]) {
        assert_refused(open_bytes(&bytes[..length]), "download it again");
    }
}

#[test]
fn what_was_saved_in_place_of_a_model_is_told_apart() {
    assert_refused(open_bytes(b"\n<!DOCTYPE html><html>"), "is a web page");
    assert_refused(open_bytes(b"version https://git-lfs.github.com/spec/v1"), "git lfs pull");
    assert_refused(open_bytes(b"PK\x03\x04"), "is not a model");
    assert_refused(open_bytes(b"GGUF\0\0\0\x03"), "big-endian");
    assert_refused(open("no/such.gguf".as_ref()), "no/such.gguf cannot be read");
}

#[test]
fn a_header_with_vast_claims_is_refused_with_nothing_allocated() {
    // The tensor count, the count of settings, and the length of the first key.
    for (at, claim) in [(8, 1u64 << 60), (16, 1 << 60), (24, 4 << 30)] {
        let mut bytes = Gguf::least().bytes();
        bytes[at..at + 8].copy_from_slice(&claim.to_le_bytes());
        let (result, allocated) = crate::mutation::counting_allocations(|| open_bytes(&bytes));
        let problem = result.unwrap_err().problem;
        assert!(matches!(problem, Problem::Implausible { count, .. } if count == claim));
        assert!(allocated < 4096, "{allocated} bytes");
    }
}

#[test]
fn the_context_is_the_trained_one_or_the_sliding_window() {
    let context =
        |key, tokens: u32| Gguf::least().with(key, tokens).open().unwrap().graph.trained_context;
    assert_eq!(context("qwen3.context_length", 262_144), 262_144);
    assert_eq!(context("qwen3.attention.sliding_window", 512), 512);
}

#[test]
fn a_long_context_on_a_small_device_is_cut_to_what_fits_unless_it_was_asked_for() {
    let graph = Gguf::least().with("qwen3.context_length", 262_144).open().unwrap().graph;
    let (fixed, per_token) = (graph.weight_bytes(), graph.attention.kv_bytes_per_token());
    let memory = Memory { free: fixed + 10_000 * per_token, fixed, preferred_tokens: 0 };
    let context = KvRequest::default().fit(&graph, "a GPU", memory).unwrap().context;
    assert!((8192..=10_000).contains(&context), "{context}");

    let whole = KvRequest { context: Some(262_144), tokens: None };
    let error = whole.fit(&graph, "a GPU", memory).unwrap_err();
    let expected = (fixed + 262_144 * per_token, memory.free);
    assert!(
        matches!(error, LoadError::DoesNotFit { needed, free, .. } if (needed, free) == expected)
    );
}

#[test]
fn the_content_hash_follows_weights_and_settings() {
    let hash = |file: Gguf| file.open().unwrap().content_hash();
    let mut other_weights = Gguf::least();
    other_weights.tensors[1].0.data = vec![0; 128].into();
    let other_template = Gguf::least().with("tokenizer.chat_template", Value::from("x"));
    let hashes = [Gguf::least(), Gguf::least(), other_weights, other_template].map(hash);
    assert_eq!(hashes[0], hashes[1]);
    assert_eq!(BTreeSet::from(hashes).len(), 3);
}

#[test]
fn an_embedding_model_is_known_by_its_pooling() {
    let pooled = |kind: u32| {
        let file = Gguf::least().with("tokenizer.ggml.add_eos_token", kind > 0);
        file.with("qwen3.pooling_type", kind).open()
    };
    let facts = |model: Model| (model.card.appended_token, model.card.embeddings_only);
    assert_eq!(facts(pooled(0).unwrap()), (None, false));
    assert_eq!(facts(pooled(3).unwrap()), (Some(4), true));
    assert_refused(pooled(1), "pooling \"mean\"");
}
