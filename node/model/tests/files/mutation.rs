//! Seeded damage to every kind of file: it loads soundly or is refused, in bounded memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;

use lazaret_graph::WeightType;
use lazaret_model::{Model, ModelError};
use serde_json::json;

use crate::writer::{Folder, Gguf, LEAST_MIXTURE, open_bytes};

const ROUNDS: usize = 1500;
const MOST_ALLOCATED: usize = 4 << 20;

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().saturating_add(layout.size()));
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The result, and the bytes that this thread asked for on the way, freed or not.
pub fn counting_allocations<T>(work: impl FnOnce() -> T) -> (T, usize) {
    ALLOCATED.set(0);
    (work(), ALLOCATED.get())
}

struct Damage(u64);

impl Damage {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }

    /// Alters the first `reach` bytes, which are the ones that are parsed.
    fn to(&mut self, original: &[u8], reach: usize) -> Vec<u8> {
        const NUMBERS: [u64; 8] = [0, 1, 33, 1 << 16, 1 << 22, u32::MAX as u64, 1 << 60, u64::MAX];
        let mut bytes = original.to_vec();
        let (at, number) = (self.below(reach - 8), NUMBERS[self.below(NUMBERS.len())]);
        match self.below(5) {
            0 => bytes[at] ^= 1 << self.below(8),
            1 => bytes[at..at + 4].copy_from_slice(&(number as u32).to_le_bytes()),
            2 => bytes[at..at + 8].copy_from_slice(&number.to_le_bytes()),
            3 => drop(bytes.drain(at..at + self.below(8))),
            // In JSON, this makes one number into another and leaves the rest valid.
            _ => {
                let start = (at..reach).find(|&at| bytes[at].is_ascii_digit()).unwrap_or(at);
                let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                bytes.splice(start..start + digits, number.to_string().into_bytes());
            }
        }
        bytes
    }
}

fn survives(original: &[u8], reach: usize, open: impl Fn(&[u8]) -> Result<Model, ModelError>) {
    open(original).unwrap();
    let (mut damage, mut refused) = (Damage(reach as u64), 0);
    for round in 0..ROUNDS {
        let bytes = damage.to(original, reach);
        let (result, allocated) = counting_allocations(|| open(&bytes));
        assert!(allocated < MOST_ALLOCATED, "round {round} allocated {allocated} bytes");
        match result {
            Ok(model) => assert_sound(&model),
            Err(error) => {
                assert!(!error.to_string().contains('\n'), "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > ROUNDS / 4, "the damage was too slight: {refused} refused");
}

fn assert_sound(Model { graph, card, .. }: &Model) {
    for tensor in &graph.tensors {
        assert_eq!(tensor.data.len(), tensor.matrices * tensor.rows * tensor.row_bytes());
    }
    assert_eq!(graph.rope.frequencies.len() * 2, graph.attention.head_dim);
    assert!(graph.trained_context > 0);
    assert!(card.end_tokens.iter().all(|&id| (id as usize) < graph.vocab));
}

#[test]
fn no_gguf_header_causes_a_panic_or_a_large_allocation() {
    let sentencepiece = Gguf::least()
        .with("tokenizer.ggml.model", "llama")
        .with("tokenizer.ggml.scores", vec![-1.5; 7])
        .with("qwen3.rope.scaling.type", "yarn")
        .with("qwen3.rope.scaling.factor", 4.0)
        .with("general.alignment", 32);
    for file in [Gguf::new(&LEAST_MIXTURE, WeightType::Q4_0), sentencepiece] {
        survives(&file.bytes(), file.header_and_data().0.len(), open_bytes);
    }
}

fn file_survives(folder: &Folder, name: &str, reach: usize) {
    let original = folder.read(name);
    survives(&original, reach.min(original.len()), |bytes| {
        folder.write(name, bytes);
        folder.open()
    });
    folder.write(name, original);
}

#[test]
fn no_file_of_a_folder_causes_a_panic_or_a_large_allocation() {
    let yarn = json!({ "type": "yarn", "factor": 4, "original_max_position_embeddings": 64 });
    let added = json!({ "added_tokens_decoder": { "5": { "content": "x" } }, "eos_token": "x" });
    let folder = (Folder::new().with("config.json", json!({ "rope_scaling": yarn })))
        .with("tokenizer_config.json", added);
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"] {
        file_survives(&folder, name, 1800);
    }
}

#[test]
fn no_sentencepiece_model_causes_a_panic_or_a_large_allocation() {
    let piece = |text: &str| {
        let length = text.len() as u8;
        [&[0x0a, length + 7, 0x0a, length], text.as_bytes(), &[0x15, 0, 0, length, 0xbf]].concat()
    };
    let bpe_with_no_normalising = vec![0x12, 2, 0x18, 2, 0x1a, 2, 0x20, 0];
    let model = [piece("a"), piece("▁"), piece("▁a"), bpe_with_no_normalising].concat();
    let folder = Folder::new();
    fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    folder.write("tokenizer.model", model);
    file_survives(&folder, "tokenizer.model", usize::MAX);
}
