//! A model with no weights: a tokenizer, a template, and `tokenizers` itself as the judge.

use lazaret_api::{ApiError, Circumstances, Prepared, Request, TextModel, openai};
use lazaret_proto::ModelCard;
use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{AddedToken, Tokenizer};

pub const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

pub const CONTEXT: u32 = 400;

pub struct Sample {
    pub card: ModelCard,
    pub judge: Tokenizer,
    pub context: u32,
}

impl Sample {
    pub fn byte_level(template: &str) -> Self {
        let mut alphabet: Vec<_> = ByteLevel::alphabet().into_iter().map(String::from).collect();
        alphabet.sort();
        let step = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false });
        let merges = [("a", "b"), ("ab", "c"), ("Ġ", "a"), ("Ċ", "Ċ")];
        Self::new(template, alphabet, &merges, step.clone(), step)
    }

    /// Its merges lead from plain text to the control token `<s>`.
    pub fn sentence_piece(template: &str) -> Self {
        let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
        let alphabet = bytes.chain("▁abc<s>".chars().map(String::from)).collect();
        let split = json!({
            "type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false,
        });
        let decoder = json!({ "type": "Sequence", "decoders": [
            { "type": "Replace", "pattern": { "String": "▁" }, "content": " " },
            { "type": "ByteFallback" },
            { "type": "Fuse" },
            { "type": "Strip", "content": " ", "start": 1, "stop": 0 },
        ]});
        Self::new(template, alphabet, &[("▁", "a"), ("<", "s"), ("<s", ">")], split, decoder)
    }

    fn new(
        template: &str,
        mut tokens: Vec<String>,
        merges: &[(&str, &str)],
        pre_tokenizer: Value,
        decoder: Value,
    ) -> Self {
        tokens.extend(merges.iter().map(|(left, right)| format!("{left}{right}")));
        let vocab: Map<_, _> = tokens.iter().cloned().zip((0..).map(Value::from)).collect();
        let specials = ["<s>", "<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|eat|>"];
        let added = specials.into_iter().chain(["<think>", "</think>", "    "]).map(|content| {
            let id = tokens.iter().position(|token| token == content).unwrap_or_else(|| {
                tokens.push(content.into());
                tokens.len() - 1
            });
            let strips = content == "<|eat|>";
            json!({
                "id": id, "content": content, "special": specials.contains(&content),
                "single_word": false, "lstrip": strips, "rstrip": strips, "normalized": false,
            })
        });
        let tokenizer_json = json!({
            "added_tokens": added.collect::<Value>(),
            "pre_tokenizer": pre_tokenizer,
            "decoder": decoder,
            "model": { "type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": true },
        })
        .to_string();
        let judge = Tokenizer::from_bytes(&tokenizer_json).unwrap();
        let card = ModelCard {
            tokenizer_json,
            chat_template: Some(template.into()),
            bos_token: Some("<s>".into()),
            eos_token: Some("<|im_end|>".into()),
            end_tokens: ["<|im_end|>", "<|endoftext|>"]
                .map(|t| judge.token_to_id(t).unwrap())
                .into(),
            vocabulary: 300,
            ..ModelCard::default()
        };
        Self { card, judge, context: CONTEXT }
    }

    pub fn with_tokens<'a>(
        mut self,
        texts: impl IntoIterator<Item = &'a str>,
        special: bool,
    ) -> Self {
        let tokens = texts.into_iter().map(|text| AddedToken::from(text, special));
        self.judge.add_tokens(tokens).unwrap();
        self.card.tokenizer_json = self.judge.to_string(false).unwrap();
        self.card.vocabulary = self.judge.get_vocab_size(true) as u32;
        self
    }

    /// `fields` are laid over a request that says "Hi".
    pub fn prepare(&self, fields: Value) -> Result<Prepared, ApiError> {
        let mut body = json!({ "model": "m", "messages": [{ "role": "user", "content": "Hi" }] });
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let (request, _) = openai::read_chat(body.to_string().as_bytes())?;
        Ok(self.prepare_all(request)?.remove(0))
    }

    pub fn prepare_all(&self, request: Request) -> Result<Vec<Prepared>, ApiError> {
        let given = Circumstances { context: self.context, seed: 7, unix_seconds: 1_721_995_200 };
        TextModel::new(self.card.clone()).unwrap().prepare(request, given)
    }

    pub fn prompt(&self, messages: Value) -> Vec<u32> {
        self.prepare(json!({ "messages": messages })).unwrap().tokens.prompt
    }

    pub fn refusal(&self, fields: Value) -> ApiError {
        self.prepare(fields.clone()).err().unwrap_or_else(|| panic!("{fields} was accepted"))
    }

    pub fn encode(&self, text: &str) -> Vec<u32> {
        self.judge.encode(text, false).unwrap().get_ids().to_vec()
    }

    pub fn decode(&self, tokens: &[u32]) -> String {
        self.judge.decode(tokens, false).unwrap()
    }

    pub fn count(&self, token: &str, within: &[u32]) -> usize {
        within.iter().filter(|&&id| Some(id) == self.judge.token_to_id(token)).count()
    }
}

/// A seeded stream of choices: splitmix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }

    pub fn pick<'a, T>(&mut self, among: &'a [T]) -> &'a T {
        &among[self.below(among.len())]
    }
}

pub fn says(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}
