//! The model card from GGUF's keys.

use super::header::Header;
use crate::error::require;
use crate::tokenizer::{Kind, Piece, PreTokenizer, Prefix, byte_level, gemma, sentencepiece};
use crate::{Card, Problem, SamplingDefaults, card};

/// llama.cpp's ways of making one embedding from the states of a text's tokens, by number.
const POOLINGS: [&str; 5] = ["none", "mean", "cls", "last", "rank"];

pub(super) fn read(
    header: &Header,
    architecture: &str,
    vocab: usize,
    embedding_length: usize,
) -> Result<Card, Problem> {
    let settings = &header.settings;
    let pooling: usize = settings.or(&format!("{architecture}.pooling_type"), 0)?;
    let embeddings_only = match *POOLINGS.get(pooling).unwrap_or(&"unnamed") {
        "none" => false,
        "last" => true,
        other => return Err(Problem::unsupported("pooling", other, ["last"])),
    };
    let key = |name: &str| format!("tokenizer.ggml.{name}");
    let (tokenizer, adds_bos_unless_told);
    let pieces;
    match settings.required::<String>(&key("model"))?.as_str() {
        "gpt2" => {
            let pre = PreTokenizer::named(&settings.required::<String>(&key("pre"))?)?;
            pieces = read_pieces(header, vocab)?;
            tokenizer = byte_level(&pieces, &header.strings(&key("merges"))?, pre)?;
            adds_bos_unless_told = pre.adds_bos;
        }
        "llama" => {
            let has_prefix = settings.or(&key("add_space_prefix"), true)?;
            pieces = read_pieces(header, vocab)?;
            tokenizer =
                sentencepiece(&pieces, if has_prefix { Prefix::First } else { Prefix::Never })?;
            adds_bos_unless_told = true;
        }
        "gemma4" => {
            pieces = read_pieces(header, vocab)?;
            tokenizer = gemma(&pieces, &header.strings(&key("merges"))?)?;
            adds_bos_unless_told = true;
        }
        other => return Err(Problem::unsupported("tokenizer", other, ["gpt2", "llama", "gemma4"])),
    }

    let id = |role: &str| {
        let id: Option<u32> = settings.optional(&key(&format!("{role}_token_id")))?;
        // Some converters write -1, unsigned, for a token that the model lacks.
        Ok::<_, Problem>(id.filter(|&id| (id as usize) < pieces.len()))
    };
    let text = |id: Option<u32>| id.map(|id| pieces[id as usize].text.clone());
    let control = (0..).zip(&pieces).filter(|(_, piece)| piece.kind == Kind::Control);
    let sampling = |name: &str| settings.optional(&format!("general.sampling.{name}"));
    Ok(Card {
        tokenizer_json: tokenizer.to_string(),
        chat_template: settings.optional("tokenizer.chat_template")?,
        tool_chat_template: settings.optional("tokenizer.chat_template.tool_use")?,
        bos_token: text(id("bos")?),
        eos_token: text(id("eos")?),
        add_bos: settings.or(&key("add_bos_token"), adds_bos_unless_told)? && id("bos")?.is_some(),
        end_tokens: card::end_tokens(
            [id("eos")?, id("eot")?, id("eom")?].into_iter().flatten(),
            control.map(|(id, piece)| (id, piece.text.as_str())),
            vocab,
        ),
        embedding_length,
        appended_token: if settings.or(&key("add_eos_token"), false)? { id("eos")? } else { None },
        embeddings_only,
        sampling: SamplingDefaults::new(
            settings.optional("general.sampling.top_k")?,
            [
                sampling("temp")?,
                sampling("top_p")?,
                sampling("min_p")?,
                sampling("penalty_repeat")?,
            ],
        ),
    })
}

fn read_pieces(header: &Header, vocab: usize) -> Result<Vec<Piece>, Problem> {
    let texts = header.strings("tokenizer.ggml.tokens")?;
    let kinds = header.numbers("tokenizer.ggml.token_type")?;
    let scores = header.numbers("tokenizer.ggml.scores")?;
    let count = texts.len();
    require!((1..=vocab).contains(&count), "it has {count} tokens, and embeddings for {vocab}");
    for (what, given) in [("types", kinds.len()), ("scores", scores.len())] {
        require!(given == 0 || given == count, "it has {count} tokens, and {what} for {given}");
    }
    let piece = |(id, text): (usize, std::borrow::Cow<str>)| Piece {
        text: text.into_owned(),
        kind: Kind::numbered(kinds.get(id).map_or(1, |&kind| kind as i32)),
        score: scores.get(id).map_or(0.0, |&score| score as f32),
    };
    Ok(texts.into_iter().enumerate().map(piece).collect())
}
