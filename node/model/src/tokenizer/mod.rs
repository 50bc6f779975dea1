//! Writes a vocabulary from GGUF or SentencePiece as a `tokenizer.json`, so that a coordinator
//! reads one format and this crate needs no tokenizer of its own.

mod byte_level;
mod sentencepiece;

use std::borrow::Cow;
use std::collections::HashMap;

pub(crate) use byte_level::{PreTokenizer, byte_level};
pub(crate) use sentencepiece::{Prefix, gemma, read_model, sentencepiece};
use serde_json::{Map, Value, json};

use crate::Problem;
use crate::error::require;

/// A token. Its id is its place in the vocabulary.
pub(crate) struct Piece {
    pub text: String,
    pub kind: Kind,
    pub score: f32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Normal,
    Unknown,
    /// Structure, such as `<|im_end|>`, which an answer does not show.
    Control,
    /// Text that is always one token, such as `<think>`.
    UserDefined,
    /// Padding, up to the size of the embedding.
    Unused,
    Byte,
}

impl Kind {
    /// GGUF took its numbers from SentencePiece.
    pub fn numbered(number: i32) -> Self {
        match number {
            2 => Self::Unknown,
            3 => Self::Control,
            4 => Self::UserDefined,
            5 => Self::Unused,
            6 => Self::Byte,
            _ => Self::Normal,
        }
    }
}

/// Each text's id. Of two tokens with one text, the first is the one that text encodes to.
fn ids_by_text(pieces: &[Piece]) -> HashMap<&str, usize> {
    pieces.iter().enumerate().rev().map(|(id, piece)| (piece.text.as_str(), id)).collect()
}

/// Each of `merges` is two tokens with a space between them.
fn merge_pairs<'a>(
    merges: &'a [Cow<str>],
    ids: &HashMap<&str, usize>,
) -> Result<Vec<(&'a str, &'a str)>, Problem> {
    let mut pairs = Vec::new();
    for merge in merges {
        let (left, right) = merge.split_once(' ').unwrap_or_default();
        let known = |text: &str| !text.is_empty() && ids.contains_key(text);
        require!(
            known(left) && known(right) && known(&[left, right].concat()),
            "its merge {merge:?} does not join two of its tokens into a third"
        );
        pairs.push((left, right));
    }
    Ok(pairs)
}

pub(crate) fn added_token(id: usize, content: &str, special: bool) -> Value {
    json!({
        "id": id, "content": content, "special": special,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    })
}

/// A BPE tokenizer, which the caller gives its options and the steps around it.
fn bpe(pieces: &[Piece], ids: &HashMap<&str, usize>, merges: &[(&str, &str)]) -> Value {
    let (mut vocab, mut added) = (Map::new(), Vec::new());
    for (id, Piece { text, kind, .. }) in pieces.iter().enumerate() {
        if ids[text.as_str()] != id || text.is_empty() {
            continue;
        }
        vocab.insert(text.clone(), id.into());
        // Padding is special so that it decodes to nothing, should a model ever draw it.
        if !matches!(kind, Kind::Normal | Kind::Byte) {
            added.push(added_token(id, text, *kind != Kind::UserDefined));
        }
    }
    let mut tokenizer = json!({ "version": "1.0", "model": { "type": "BPE", "merges": merges } });
    tokenizer["added_tokens"] = added.into();
    tokenizer["model"]["vocab"] = vocab.into();
    tokenizer
}
