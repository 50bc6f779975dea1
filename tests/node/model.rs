//! The smallest llama there can be, written as a folder of safetensors.

use std::fs;
use std::path::PathBuf;

use lazaret_backend::Sampling;
use serde_json::{Map, json};
use tempfile::TempDir;

const WIDTH: usize = 32;
pub const VOCAB: u32 = 64;
pub const CONTEXT: u32 = 65_536;
pub const END: u32 = 0;

/// Its embedding is NaN. Tests keep it from being drawn with a bias.
pub const POISON: u32 = 63;

pub struct TinyModel(TempDir);

impl TinyModel {
    pub fn new(seed: u64) -> Self {
        Self::write(weights(seed, f32::NAN))
    }

    /// With no poison, so that any token may be fed to it.
    pub fn sound() -> Self {
        Self::write(weights(1, 0.0))
    }

    fn write(weights: Vec<u8>) -> Self {
        let model = Self(TempDir::new().unwrap());
        fs::create_dir(model.path()).unwrap();
        let write = |name: &str, bytes: Vec<u8>| fs::write(model.path().join(name), bytes).unwrap();
        let config = json!({
            "model_type": "llama", "hidden_size": WIDTH, "intermediate_size": WIDTH,
            "num_attention_heads": 1, "num_hidden_layers": 1, "vocab_size": VOCAB,
            "max_position_embeddings": CONTEXT, "eos_token_id": END,
        });
        write("config.json", config.to_string().into());
        let vocab: Map<_, _> = (0..VOCAB).map(|id| (format!("t{id}"), id.into())).collect();
        let tokenizer =
            json!({"added_tokens": [], "model": {"type": "BPE", "vocab": vocab, "merges": []}});
        write("tokenizer.json", tokenizer.to_string().into());
        write("model.safetensors", weights);
        model
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("tiny")
    }

    pub fn arg(&self) -> String {
        self.path().to_str().unwrap().to_owned()
    }
}

fn weights(seed: u64, poison: f32) -> Vec<u8> {
    let table = vec![VOCAB as usize, WIDTH];
    let mut shapes = vec![
        ("model.embed_tokens".to_owned(), table.clone()),
        ("lm_head".to_owned(), table),
        ("model.norm".to_owned(), vec![WIDTH]),
    ];
    let norms = ["input_layernorm", "post_attention_layernorm"];
    shapes.extend(norms.map(|name| (format!("model.layers.0.{name}"), vec![WIDTH])));
    let products = [
        "self_attn.q",
        "self_attn.k",
        "self_attn.v",
        "self_attn.o",
        "mlp.gate",
        "mlp.up",
        "mlp.down",
    ];
    shapes.extend(products.map(|name| (format!("model.layers.0.{name}_proj"), vec![WIDTH; 2])));

    let (mut header, mut count) = (Map::new(), 0);
    for (name, shape) in shapes {
        let end = count + shape.iter().product::<usize>();
        let entry = json!({"dtype": "F32", "shape": shape, "data_offsets": [count * 4, end * 4]});
        header.insert(format!("{name}.weight"), entry);
        count = end;
    }
    let dice = Sampling { seed, ..Sampling::GREEDY };
    let mut values: Vec<f32> =
        (0..count).map(|at| (dice.random_bits(at) % 2001) as f32 / 1000.0 - 1.0).collect();
    values[POISON as usize * WIDTH] = poison;

    let header = serde_json::to_vec(&header).unwrap();
    let data = values.iter().flat_map(|value| value.to_le_bytes());
    (header.len() as u64).to_le_bytes().into_iter().chain(header).chain(data).collect()
}
