//! Cards from real model files, through the coordinator's own encoder and decoder. A node's crates
//! and a coordinator's may not depend on each other, so this is where the two meet.

#![cfg(test)]

use std::path::PathBuf;

use lazaret_api::{Circumstances, Event, TextModel, openai};
use lazaret_model::{LoadOptions, Model};
use lazaret_proto::{ModelCard, Token};
use serde_json::{Value, json};

/// Its template writes the text that the request picks, so control tokens in it are the template's.
fn text_model(file: &str, texts: &Value) -> TextModel {
    let folder = std::env::var_os("LAZARET_FIXTURES").unwrap_or("target/fixtures".into());
    let path = PathBuf::from(folder).join(file);
    assert!(path.exists(), "{} is missing: make it with tests/fixtures.py", path.display());
    let tokenizer_json = Model::open(&path, &LoadOptions::default()).unwrap().card.tokenizer_json;
    let chat_template = Some(format!("{{{{ {texts}[pick] }}}}"));
    TextModel::new(ModelCard { tokenizer_json, chat_template, ..ModelCard::default() }).unwrap()
}

#[test]
fn prompts_have_the_recorded_ids_and_their_tokens_give_the_text_back() {
    let read = |text| serde_json::from_str::<Value>(text).unwrap();
    let python = read(include_str!("../references/tokenizers/ids.json"));
    let llama_cpp = read(include_str!("../references/llama.cpp/ids.json"));
    for (file, recorded, vocabulary) in [
        ("smollm2/SmolLM2-135M-Instruct", &python, "smollm2"),
        ("tokenizers/qwen2.gguf", &python, "qwen2"),
        ("tokenizers/sentencepiece.gguf", &python, "sentencepiece"),
        ("tokenizers/sentencepiece-model", &python, "sentencepiece"),
        ("tokenizers/sentencepiece-json", &python, "sentencepiece"),
        ("tokenizers/llama-bpe.gguf", &llama_cpp, "llama-bpe"),
        ("tokenizers/tekken.gguf", &llama_cpp, "tekken"),
    ] {
        let (model, ids) = (text_model(file, &recorded["texts"]), &recorded["ids"][vocabulary]);
        for (pick, expected) in ids.as_array().unwrap().iter().enumerate() {
            let messages = json!([{ "role": "user", "content": "" }]);
            let body = json!({ "model": "", "messages": messages, "chat_template_kwargs": { "pick": pick } });
            let (request, _) = openai::read_chat(body.to_string().as_bytes()).unwrap();
            let given = Circumstances { context: 1000, seed: 0, unix_seconds: 0 };
            let mut prepared = model.prepare(request, given).unwrap().remove(0);
            let text = recorded["texts"][pick].as_str().unwrap();
            assert_eq!(json!(prepared.tokens.prompt), *expected, "{file}: {text:?}");

            // Tokens do not keep special tokens' text, a leading space or how an accent was spelt.
            if text.contains(['\u{301}', '|']) || text.starts_with(' ') {
                continue;
            }
            let mut events = Vec::new();
            for id in prepared.tokens.prompt {
                prepared.transcribers[0].push(&Token { id, ..Token::default() }, &mut events);
            }
            let said = events.iter().map(|event| match event {
                Event::Text { text, .. } => text.as_str(),
                other => panic!("{other:?}"),
            });
            assert_eq!(said.collect::<String>(), text, "{file}");
        }
    }
}
