//! Byte-level BPE. GGUF stores only a name for the way that text is split before it is merged.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::{Piece, bpe, ids_by_text, merge_pairs};
use crate::Problem;

pub(crate) struct PreTokenizer {
    /// The values of `tokenizer.ggml.pre`.
    names: &'static [&'static str],
    /// Each splits what the last left.
    patterns: &'static [&'static str],
    /// Text is put in Unicode's composed form first.
    composes: bool,
    /// A word that is in the vocabulary is one token, whether or not the merges lead to it.
    whole_words: bool,
    pub adds_bos: bool,
}

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN35: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const DEEPSEEK_CODER: &[&str] = &[
    r"[\r\n]",
    r"\s?\p{L}+",
    r"\s?\p{P}+",
    "[\u{4e00}-\u{9fa5}\u{800}-\u{4e00}\u{ac00}-\u{d7ff}]+",
    r"\p{N}",
];

const DEEPSEEK_V3: &[&str] = &[
    r"\p{N}{1,3}",
    "[\u{4e00}-\u{9fa5}\u{3040}-\u{30ff}]+",
    concat!(
        r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
        r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
];

const fn splits(names: &'static [&'static str], patterns: &'static [&'static str]) -> PreTokenizer {
    PreTokenizer { names, patterns, composes: false, whole_words: false, adds_bos: false }
}

const PRE_TOKENIZERS: &[PreTokenizer] = &[
    PreTokenizer {
        whole_words: true,
        adds_bos: true,
        ..splits(&["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2"], &[LLAMA3])
    },
    PreTokenizer { whole_words: true, adds_bos: true, ..splits(&["tekken", "pixtral"], &[TEKKEN]) },
    PreTokenizer { composes: true, ..splits(&["qwen2", "deepseek-r1-qwen"], &[QWEN2]) },
    splits(&["smollm", "starcoder", "refact", "command-r"], &[r"\p{N}", GPT2]),
    splits(&["smaug-bpe", "dbrx", "chatglm-bpe"], &[LLAMA3]),
    PreTokenizer { whole_words: true, ..splits(&["glm4"], &[LLAMA3]) },
    PreTokenizer { composes: true, ..splits(&["qwen35"], &[QWEN35]) },
    splits(&["gpt-4o", "llama4", "minimax-m2"], &[GPT4O]),
    splits(&["deepseek-v3"], DEEPSEEK_V3),
    splits(&["deepseek-coder"], DEEPSEEK_CODER),
    splits(&["gpt-2", "phi-2"], &[GPT2]),
];

impl PreTokenizer {
    pub fn named(name: &str) -> Result<&'static Self, Problem> {
        let supported = PRE_TOKENIZERS.iter().flat_map(|known| known.names).copied();
        let found = PRE_TOKENIZERS.iter().find(|known| known.names.contains(&name));
        found.ok_or_else(|| Problem::unsupported("pre-tokenizer", name, supported))
    }
}

pub(crate) fn byte_level(
    pieces: &[Piece],
    merges: &[Cow<str>],
    pre: &PreTokenizer,
) -> Result<Value, Problem> {
    let ids = ids_by_text(pieces);
    let pairs = merge_pairs(merges, &ids)?;
    let to_bytes = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false,
    });
    let split = |pattern| json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated", "invert": false });
    let steps: Vec<Value> = pre.patterns.iter().map(split).chain([to_bytes.clone()]).collect();

    let mut tokenizer = bpe(pieces, &ids, &pairs);
    tokenizer["model"]["ignore_merges"] = pre.whole_words.into();
    tokenizer["normalizer"] = pre.composes.then(|| json!({ "type": "NFC" })).into();
    tokenizer["pre_tokenizer"] = json!({ "type": "Sequence", "pretokenizers": steps });
    tokenizer["decoder"] = to_bytes;
    Ok(tokenizer)
}
