//! SentencePiece's BPE, which has scores in place of merges: it always joins the two neighbours
//! that make the best-scoring token.

use std::borrow::Cow;
use std::cmp::Reverse;

use prost::Message;
use serde_json::{Value, json};

use super::{Kind, Piece, bpe, ids_by_text, merge_pairs};
use crate::Problem;
use crate::error::require;

/// Finding a token's merges costs the square of its length.
const LONGEST_TOKEN: usize = 256;

/// Where a space is put in front of text, so that its first word is spelt like any other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prefix {
    Never,
    First,
    /// After every control token too.
    Always,
}

pub(crate) fn sentencepiece(pieces: &[Piece], prefix: Prefix) -> Result<Value, Problem> {
    let ids = ids_by_text(pieces);
    let is_normal = |text: &str| ids.get(text).is_some_and(|&id| pieces[id].kind == Kind::Normal);
    // A file converted from `tokenizer.json` has one score throughout, and ids in order of merging.
    let normal = || pieces.iter().enumerate().filter(|(_, piece)| piece.kind == Kind::Normal);
    let has_scores = normal().zip(normal().skip(1)).any(|(a, b)| a.1.score != b.1.score);

    let mut ranked = Vec::new();
    for (id, piece) in normal().filter(|(id, piece)| ids[piece.text.as_str()] == *id) {
        require!(piece.text.len() <= LONGEST_TOKEN, "its token {id} is {} bytes", piece.text.len());
        let score = if has_scores { piece.score } else { -(id as f32) };
        let halves = piece.text.char_indices().skip(1).map(|(at, _)| piece.text.split_at(at));
        ranked.extend(halves.filter(|(l, r)| is_normal(l) && is_normal(r)).map(|m| (score, m)));
    }
    // Runs of spaces tie. SentencePiece then takes the leftmost pair, which is the longest so far.
    let lengths =
        |(left, right): (&str, &str)| Reverse((left.chars().count(), right.chars().count()));
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| lengths(a.1).cmp(&lengths(b.1))));
    let merges: Vec<_> = ranked.into_iter().map(|(_, merge)| merge).collect();
    Ok(around_pieces(bpe(pieces, &ids, &merges), pieces, prefix))
}

/// Gemma's kind: SentencePiece's tokens, but with stated merges in place of scores. No merge
/// joins line breaks to other text.
pub(crate) fn gemma(pieces: &[Piece], merges: &[Cow<str>]) -> Result<Value, Problem> {
    let ids = ids_by_text(pieces);
    let merges = merge_pairs(merges, &ids)?;
    let mut tokenizer = around_pieces(bpe(pieces, &ids, &merges), pieces, Prefix::Never);
    let lines = json!({ "type": "Split", "pattern": { "Regex": "\n+" }, "behavior": "Isolated", "invert": false });
    let steps = [lines, tokenizer["pre_tokenizer"].take()];
    tokenizer["pre_tokenizer"] = json!({ "type": "Sequence", "pretokenizers": steps });
    Ok(tokenizer)
}

/// Spells a space as `▁`, and a character that has no token as its bytes.
fn around_pieces(mut tokenizer: Value, pieces: &[Piece], prefix: Prefix) -> Value {
    let unknown = pieces.iter().find(|piece| piece.kind == Kind::Unknown && !piece.text.is_empty());
    tokenizer["model"]["unk_token"] = unknown.map(|piece| piece.text.as_str()).into();
    tokenizer["model"]["fuse_unk"] = true.into();
    tokenizer["model"]["byte_fallback"] = true.into();
    let scheme = match prefix {
        Prefix::Never => "never",
        Prefix::First => "first",
        Prefix::Always => "always",
    };
    tokenizer["pre_tokenizer"] = json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false });
    let mut steps = vec![
        json!({ "type": "Replace", "pattern": { "String": "▁" }, "content": " " }),
        json!({ "type": "ByteFallback" }),
        json!({ "type": "Fuse" }),
    ];
    if prefix != Prefix::Never {
        steps.push(json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 }));
    }
    tokenizer["decoder"] = json!({ "type": "Sequence", "decoders": steps });
    tokenizer
}

/// The tokens of a `tokenizer.model`, and whether it puts a space in front of text.
pub(crate) fn read_model(bytes: &[u8]) -> Result<(Vec<Piece>, bool), Problem> {
    let model = ModelProto::decode(bytes).map_err(|error| {
        crate::mapped::stand_in(bytes)
            .unwrap_or_else(|| Problem::Invalid(format!("it is no SentencePiece model: {error}")))
    })?;
    let kind = match model.trainer.and_then(|trainer| trainer.model_type).unwrap_or(1) {
        1 => "unigram",
        2 => "bpe",
        3 => "word",
        _ => "char",
    };
    if kind != "bpe" {
        return Err(Problem::unsupported("SentencePiece model type", kind, ["bpe"]));
    }
    let normalizer = model.normalizer.unwrap_or_default();
    if !normalizer.precompiled_charsmap.is_empty() {
        return Err(Problem::unsupported("normalisation", &normalizer.name, ["identity"]));
    }
    if normalizer.remove_extra_whitespaces.unwrap_or(true) {
        return Err(Problem::unsupported(
            "normalisation",
            "remove_extra_whitespaces",
            ["identity"],
        ));
    }
    let piece = |proto: PieceProto| Piece {
        text: proto.text,
        kind: Kind::numbered(proto.kind),
        score: proto.score,
    };
    Ok((model.pieces.into_iter().map(piece).collect(), normalizer.add_dummy_prefix.unwrap_or(true)))
}

/// The fields of `sentencepiece_model.proto` that decide how text is encoded.
#[derive(Message)]
struct ModelProto {
    #[prost(message, repeated, tag = 1)]
    pieces: Vec<PieceProto>,
    #[prost(message, optional, tag = 2)]
    trainer: Option<TrainerSpec>,
    #[prost(message, optional, tag = 3)]
    normalizer: Option<NormalizerSpec>,
}

#[derive(Message)]
struct PieceProto {
    #[prost(string, tag = 1)]
    text: String,
    #[prost(float, tag = 2)]
    score: f32,
    #[prost(int32, tag = 3)]
    kind: i32,
}

#[derive(Message)]
struct TrainerSpec {
    #[prost(int32, optional, tag = 3)]
    model_type: Option<i32>,
}

#[derive(Message)]
struct NormalizerSpec {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(bytes = "vec", tag = 2)]
    precompiled_charsmap: Vec<u8>,
    #[prost(bool, optional, tag = 3)]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = 4)]
    remove_extra_whitespaces: Option<bool>,
}
