//! The card's tokenizer against Python's `tokenizers` and llama.cpp, on code, digits, emoji and CJK.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tokenizers::Tokenizer;

use crate::files::{SMOLLM2_FOLDER, SMOLLM2_GGUF, model, recording};

#[derive(Deserialize)]
struct Recorded {
    texts: Vec<String>,
    /// For each vocabulary, the ids of each text.
    ids: BTreeMap<String, Vec<Vec<u32>>>,
}

fn recorded(judge: &str) -> Recorded {
    serde_json::from_slice(&recording(&format!("{judge}/ids.json"))).unwrap()
}

fn tokenizer(file: &str) -> Tokenizer {
    model(file).card.tokenizer_json.parse().unwrap()
}

fn assert_ids(file: &str, texts: &[String], expected: &[Vec<u32>]) {
    let tokenizer = tokenizer(file);
    assert_eq!(texts.len(), expected.len());
    for (text, expected) in texts.iter().zip(expected) {
        assert_eq!(
            tokenizer.encode(&**text, false).unwrap().get_ids(),
            expected,
            "{file}: {text:?}"
        );
    }
}

#[test]
fn byte_level_ids_equal_pythons_from_both_formats() {
    let Recorded { texts, ids } = recorded("tokenizers");
    assert_ids(SMOLLM2_FOLDER, &texts, &ids["smollm2"]);
    assert_ids(SMOLLM2_GGUF, &texts, &ids["smollm2"]);
    assert_ids("tokenizers/qwen2.gguf", &texts, &ids["qwen2"]);
}

#[test]
fn sentencepiece_ids_equal_pythons_from_all_three_formats() {
    let Recorded { texts, ids } = recorded("tokenizers");
    for form in [".gguf", "-model", "-json"] {
        let file = format!("tokenizers/sentencepiece{form}");
        assert_ids(&file, &texts, &ids["sentencepiece"]);
        let card = model(&file).card;
        assert_eq!((card.bos_token.as_deref(), card.add_bos), (Some("<s>"), true));
        assert_eq!(card.end_tokens, [2]);
    }
}

#[test]
fn each_pre_tokenizer_splits_as_llama_cpp_does() {
    let Recorded { texts, ids } = recorded("llama.cpp");
    assert_eq!(BTreeSet::from_iter(ids.values()).len(), 7, "the texts must tell them apart");
    for (name, expected) in &ids {
        assert_ids(&format!("tokenizers/{name}.gguf"), &texts, expected);
    }
}

#[test]
fn gemma4_ids_equal_llama_cpps() {
    let Recorded { texts, ids } =
        serde_json::from_slice(&recording("llama.cpp/gemma4.json")).unwrap();
    assert_ids("tokenizers/gemma4.gguf", &texts, &ids["gemma4"]);
}

#[test]
fn decoding_gives_the_text_back_with_user_defined_tokens_and_without_control_tokens() {
    for (file, control) in
        [("sentencepiece.gguf", "</s>"), ("gemma4.gguf", "</s>"), ("llama-bpe.gguf", "<|im_end|>")]
    {
        let tokenizer = tokenizer(&format!("tokenizers/{file}"));
        let text = "a 🙂 <think>漢\n</think>";
        let encoded = tokenizer.encode(format!("{text}{control}"), false).unwrap();
        assert!(encoded.get_tokens().ends_with(&["</think>".into(), control.into()]));
        assert_eq!(tokenizer.decode(encoded.get_ids(), true).unwrap(), text);
    }
}
