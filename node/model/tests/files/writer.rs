//! The least model, in both formats, held as parts that a test can alter before it is written.

use std::fs;
use std::path::Path;

use lazaret_graph::{Tensor, WeightType};
use lazaret_model::synthetic::{self, Mix, Shape};
use lazaret_model::{Model, ModelError};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

pub const LEAST: Shape = Shape {
    layers: 1,
    hidden: 32,
    heads: 2,
    kv_heads: 1,
    head_dim: 32,
    ffn: 32,
    vocab: 8,
    trained_context: 4096,
    ..Shape::TINY_QWEN3
};
pub const LEAST_MIXTURE: Shape =
    Shape { architecture: "qwen3moe", experts: 2, experts_used: 1, ..LEAST };

pub struct Gguf {
    pub settings: Map<String, Value>,
    /// Each with the number of its type.
    pub tensors: Vec<(Tensor, u32)>,
}

fn object(value: Value) -> Map<String, Value> {
    serde_json::from_value(value).unwrap()
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.as_bytes());
}

fn type_and_bytes(value: &Value) -> (u32, Vec<u8>) {
    let mut out = Vec::new();
    match value {
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::Number(n) if n.is_u64() => (4, (n.as_u64().unwrap() as u32).to_le_bytes().into()),
        Value::Number(n) => (6, (n.as_f64().unwrap() as f32).to_le_bytes().into()),
        Value::Array(items) => {
            out.extend(type_and_bytes(&items[0]).0.to_le_bytes());
            out.extend((items.len() as u64).to_le_bytes());
            out.extend(items.iter().flat_map(|item| type_and_bytes(item).1));
            (9, out)
        }
        text => {
            put_string(&mut out, text.as_str().unwrap());
            (8, out)
        }
    }
}

impl Gguf {
    pub fn new(shape: &Shape, mix: impl Into<Mix>) -> Self {
        let mut settings = object(json!({
            "general.architecture": shape.architecture,
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "qwen2",
            "tokenizer.ggml.tokens": ["a", "b", "ab", "<|endoftext|>", "<|im_end|>", "<think>", "<stop>"],
            "tokenizer.ggml.token_type": [1, 1, 1, 3, 3, 4, 3],
            "tokenizer.ggml.merges": ["a b"],
            "tokenizer.ggml.eos_token_id": 4,
        }));
        let sizes = object(json!({
            "block_count": shape.layers,
            "context_length": shape.trained_context,
            "embedding_length": shape.hidden,
            "feed_forward_length": shape.ffn,
            "expert_count": shape.experts,
            "expert_used_count": shape.experts_used,
            "attention.head_count": shape.heads,
            "attention.head_count_kv": shape.kv_heads,
            "attention.key_length": shape.head_dim,
            "attention.layer_norm_rms_epsilon": 1e-6,
        }));
        settings.extend(sizes.into_iter().map(|(k, v)| (format!("{}.{k}", shape.architecture), v)));
        let numbered = |tensor: Tensor| {
            let numbers = [0, 1, 30, 8, 2, 3, 6, 7, 10, 11, 12, 13, 14, 20, 23];
            let number = numbers[tensor.kind as usize];
            (tensor, number)
        };
        let tensors = synthetic::graph(shape, mix, 0).tensors.into_iter().map(numbered).collect();
        Self { settings, tensors }
    }

    pub fn least() -> Self {
        Self::new(&LEAST, WeightType::Q8_0)
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.settings.insert(key.to_owned(), value.into());
        self
    }

    pub fn header_and_data(&self) -> (Vec<u8>, Vec<u8>) {
        let (mut out, mut data) = (b"GGUF\x03\0\0\0".to_vec(), Vec::new());
        out.extend((self.tensors.len() as u64).to_le_bytes());
        out.extend((self.settings.len() as u64).to_le_bytes());
        for (key, value) in &self.settings {
            let (kind, bytes) = type_and_bytes(value);
            put_string(&mut out, key);
            out.extend(kind.to_le_bytes().into_iter().chain(bytes));
        }
        for (tensor, number) in &self.tensors {
            data.resize(data.len().next_multiple_of(32), 0);
            put_string(&mut out, &tensor.name);
            out.extend(3u32.to_le_bytes());
            let dims = [tensor.cols, tensor.rows, tensor.matrices];
            out.extend(dims.iter().flat_map(|&dim| (dim as u64).to_le_bytes()));
            out.extend(number.to_le_bytes());
            out.extend((data.len() as u64).to_le_bytes());
            data.extend(&tensor.data);
        }
        out.resize(out.len().next_multiple_of(32), 0);
        (out, data)
    }

    pub fn bytes(&self) -> Vec<u8> {
        <[_; 2]>::from(self.header_and_data()).concat()
    }

    pub fn open(&self) -> Result<Model, ModelError> {
        open_bytes(&self.bytes())
    }
}

pub fn open_bytes(bytes: &[u8]) -> Result<Model, ModelError> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m.gguf"), bytes).unwrap();
    crate::open(&folder.path().join("m.gguf"))
}

/// A mixture of two experts, all zeros.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let config = json!({
            "model_type": "qwen3_moe", "num_hidden_layers": 1, "hidden_size": 32, "head_dim": 32,
            "num_attention_heads": 1, "moe_intermediate_size": 32, "vocab_size": 32,
            "num_experts": 2, "num_experts_per_tok": 1, "max_position_embeddings": 8192,
            "tie_word_embeddings": true,
        });
        let tokenizer = json!({
            "model": { "type": "BPE", "vocab": { "a": 0, "b": 1, "ab": 2 }, "merges": ["a b"] },
            "added_tokens": [
                { "id": 3, "content": "<s>", "special": true },
                { "id": 4, "content": "<|im_end|>", "special": true },
            ],
        });
        folder.write("config.json", config.to_string());
        folder.write("tokenizer.json", tokenizer.to_string());
        folder.write("model.safetensors", Self::weights("F16"));
        folder
    }

    pub fn weights(dtype: &str) -> Vec<u8> {
        Self::weights_under("model.", dtype)
    }

    pub fn weights_under(prefix: &str, dtype: &str) -> Vec<u8> {
        let in_layer = |name: &str| format!("layers.0.{name}");
        let mut shapes = vec![("embed_tokens".to_owned(), vec![32, 32])];
        shapes.extend([("norm".to_owned(), vec![32]), (in_layer("mlp.gate"), vec![2, 32])]);
        let norms =
            ["input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm"];
        shapes.extend(norms.map(|name| (in_layer(name), vec![32])));
        shapes.extend(
            ["q", "k", "v", "o"].map(|p| (in_layer(&format!("self_attn.{p}_proj")), vec![32, 32])),
        );
        for expert in 0..2 {
            let name = |part| in_layer(&format!("mlp.experts.{expert}.{part}_proj"));
            shapes.extend(["gate", "up", "down"].map(|part| (name(part), vec![32, 32])));
        }
        let (mut header, mut end) = (Map::new(), 0);
        for (name, shape) in shapes {
            let start = end;
            end += 2 * shape.iter().product::<usize>();
            let entry = json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, end] });
            header.insert(format!("{prefix}{name}.weight"), entry);
        }
        let header = Value::Object(header).to_string();
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; end]].concat()
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path().join(name)).unwrap()
    }

    /// Replaces the file, so that a model that has the old one mapped is left alone.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path().join("new"), contents).unwrap();
        fs::rename(self.path().join("new"), self.path().join(name)).unwrap();
    }

    /// Adds to a JSON file, or makes it.
    pub fn with(self, name: &str, settings: Value) -> Self {
        let old = fs::read(self.path().join(name)).unwrap_or(b"{}".into());
        let mut all: Map<String, Value> = serde_json::from_slice(&old).unwrap();
        all.extend(object(settings));
        self.write(name, Value::Object(all).to_string());
        self
    }

    pub fn open(&self) -> Result<Model, ModelError> {
        crate::open(self.path())
    }
}
