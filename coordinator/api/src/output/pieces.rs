//! The bytes of every token, worked out once so that decoding a token is a look-up.

use std::sync::Arc;

use serde_json::Value;
use tokenizers::Tokenizer;

use crate::CardError;

/// Ten times the largest vocabulary in use. The table is as long as the largest id.
const MOST_TOKENS: u32 = 1 << 22;

#[derive(Clone, Default)]
pub(crate) struct Piece {
    pub bytes: Arc<[u8]>,
    /// Special tokens are not part of an answer's text.
    pub is_special: bool,
}

pub(crate) struct Pieces {
    by_id: Vec<Piece>,
    /// For ids that pad a model's vocabulary beyond its tokenizer's.
    padding: Piece,
    longest: usize,
    opens_with_space: bool,
}

impl Pieces {
    pub fn new(tokenizer: &Tokenizer) -> Result<Self, CardError> {
        let decoder = serde_json::to_value(tokenizer.get_decoder()).unwrap_or_default();
        let has = |kind| has_step(&decoder, kind);
        let spell = if has("ByteLevel") {
            byte_level
        } else if has("Metaspace") || has("ByteFallback") || has("Replace") {
            sentence_piece
        } else {
            return Err(CardError("it is neither byte-level BPE nor SentencePiece".into()));
        };
        let ordinary = (tokenizer.get_vocab(false).into_iter())
            .map(|(text, id)| (id, Piece { bytes: spell(&text).into(), is_special: false }));
        let added = tokenizer.get_added_tokens_decoder().into_iter().map(|(id, token)| {
            (id, Piece { bytes: token.content.as_bytes().into(), is_special: token.special })
        });
        let padding = Piece::default();
        let mut by_id = Vec::new();
        for (id, piece) in ordinary.chain(added) {
            if id >= MOST_TOKENS {
                return Err(CardError(format!("it has a token numbered {id}")));
            }
            by_id.resize(by_id.len().max(id as usize + 1), padding.clone());
            by_id[id as usize] = piece;
        }
        let longest = by_id.iter().map(|piece| piece.bytes.len()).fold(1, usize::max);
        Ok(Self { by_id, padding, longest, opens_with_space: has("Metaspace") || has("Strip") })
    }

    pub fn get(&self, id: u32) -> &Piece {
        self.by_id.get(id as usize).unwrap_or(&self.padding)
    }

    /// The text of tokens, special ones included.
    pub fn decode(&self, tokens: &[u32]) -> String {
        let bytes: Vec<u8> = tokens.iter().flat_map(|&id| &*self.get(id).bytes).copied().collect();
        let shown = bytes.strip_prefix(b" ").filter(|_| self.opens_with_space);
        String::from_utf8_lossy(shown.unwrap_or(&bytes)).into()
    }

    /// The most bytes in one token.
    pub fn longest(&self) -> usize {
        self.longest
    }

    /// Whether the tokenizer puts a space, which is not part of it, before every text.
    pub fn opens_with_space(&self) -> bool {
        self.opens_with_space
    }
}

fn has_step(decoder: &Value, kind: &str) -> bool {
    let mut steps = decoder["decoders"].as_array().into_iter().flatten();
    decoder["type"] == kind || steps.any(|step| has_step(step, kind))
}

/// Byte-level BPE writes the 68 bytes that have no visible Latin-1 form as U+0100 onwards.
fn byte_level(text: &str) -> Vec<u8> {
    let byte = |character: char| match u32::from(character) {
        code @ 0..=0xff => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7f) as u8),
        0x143 => Some(0xad),
        _ => None,
    };
    text.chars().map(byte).collect::<Option<_>>().unwrap_or_else(|| text.into())
}

fn sentence_piece(text: &str) -> Vec<u8> {
    let digits = text.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
    match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
        Some(byte) => vec![byte],
        None => text.replace('▁', " ").into(),
    }
}
