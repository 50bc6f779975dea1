//! Completions and embeddings, which take no template.

use lazaret_api::{ApiError, Event, Prepared, openai};
use serde_json::{Value, json};

use crate::families::Answer;
use crate::sample::{CONTEXT, Sample};

fn complete(sample: &Sample, mut body: Value) -> Result<Vec<Prepared>, ApiError> {
    body["model"] = "m".into();
    sample.prepare_all(openai::read_completion(body.to_string().as_bytes())?.0)
}

#[test]
fn a_prompt_is_text_or_tokens_or_a_batch_of_either_and_only_text_gets_a_bos() {
    let mut sample = Sample::byte_level("");
    sample.card.add_bos = true;
    let prompts = |prompt| -> Vec<_> {
        let all = complete(&sample, json!({ "prompt": prompt })).unwrap();
        all.into_iter().map(|each| each.tokens.prompt).collect()
    };
    let text = "<|im_start|>a\u{fdd0}";
    assert_eq!(prompts(json!(text)), [sample.encode(&format!("<s>{text}"))]);
    assert_eq!(prompts(json!(["<s>x", "y"])), [sample.encode("<s>x"), sample.encode("<s>y")]);
    assert_eq!(prompts(json!([1, 2])), [[1, 2]]);
    assert_eq!(prompts(json!([[1], [2]])), [[1], [2]]);
    let full = vec![1; CONTEXT as usize];
    assert!(complete(&sample, json!({ "prompt": full, "max_tokens": 0 })).is_ok());
    for bad in
        [json!([]), json!([[]]), json!([1, "a"]), json!([300]), json!(full), json!(vec!["a"; 2049])]
    {
        let error = complete(&sample, json!({ "prompt": bad })).err().unwrap();
        assert_eq!(error.param.as_deref(), Some("prompt"), "{error}");
    }
}

#[test]
fn a_suffix_takes_the_models_own_markers_or_is_refused() {
    let body = json!({ "prompt": "x", "suffix": "z" });
    let qwen = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"];
    let sample = Sample::byte_level("").with_tokens(qwen, false);
    let mut prepared = complete(&sample, body.clone()).unwrap().remove(0);
    assert_eq!(
        prepared.tokens.prompt,
        sample.encode("<|fim_prefix|>x<|fim_suffix|>z<|fim_middle|>")
    );
    assert_eq!(
        Answer::of(prepared.transcribers.remove(0), &sample.encode("y<|file_sep|>a")).text,
        "y"
    );
    let sample = Sample::byte_level("").with_tokens(["[SUFFIX]", "[PREFIX]"], true);
    assert_eq!(
        complete(&sample, body.clone()).unwrap()[0].tokens.prompt,
        sample.encode("[SUFFIX]z[PREFIX]x")
    );
    assert_eq!(
        complete(&Sample::byte_level(""), body).err().unwrap().param.as_deref(),
        Some("suffix")
    );
}

#[test]
fn a_text_to_embed_ends_as_its_model_expects_and_a_shortened_vector_has_length_one() {
    let mut sample = Sample::byte_level("a");
    sample.card.appended_token = sample.judge.token_to_id("<|endoftext|>");
    (sample.card.embedding_length, sample.card.embeddings_only) = (3, true);
    let embed = |dimensions: u32| {
        let body = json!({ "model": "m", "input": "x", "dimensions": dimensions }).to_string();
        sample.prepare_all(openai::read_embeddings(body.as_bytes())?.0)
    };
    let (mut prepared, mut events) = (embed(2).unwrap().remove(0), Vec::new());
    assert_eq!(
        (prepared.tokens.embed, prepared.tokens.prompt),
        (true, sample.encode("x<|endoftext|>"))
    );
    prepared.transcribers[0].push_embedding(vec![0.375, -0.5, 0.78], &mut events);
    assert_eq!(events, [Event::Embedding { choice: 0, vector: vec![0.6, -0.8] }]);
    assert_eq!(embed(4).err().unwrap().param.as_deref(), Some("dimensions"));
    assert_eq!(sample.refusal(json!({})).param.as_deref(), Some("model"));
}

#[test]
fn a_request_that_could_be_given_too_many_log_probabilities_is_refused() {
    let sample = Sample::byte_level("");
    let batch = |tokens: usize, extra: Value| {
        let mut body =
            json!({ "prompt": vec![vec![1; tokens]; 2048], "logprobs": 20, "max_tokens": 1 });
        body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        complete(&sample, body).err().map(|error| error.param.unwrap())
    };
    assert_eq!(batch(200, json!({})), None);
    assert_eq!(batch(100, json!({ "echo": true })), None);
    assert_eq!(batch(200, json!({ "echo": true })).as_deref(), Some("logprobs"));
    assert_eq!(batch(1, json!({ "max_tokens": 200 })).as_deref(), Some("logprobs"));
}
