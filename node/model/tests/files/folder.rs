use std::fs;

use lazaret_model::{LoadOptions, Model, RopeOverride};
use serde_json::{Value, json};

use crate::assert_refused;
use crate::writer::Folder;

fn configured(settings: Value) -> Folder {
    Folder::new().with("config.json", settings)
}

#[test]
fn what_the_kernels_cannot_follow_is_refused_by_name() {
    for (settings, words) in [
        (json!({ "model_type": "gemma3" }), "architecture \"gemma3\""),
        (json!({ "hidden_act": "gelu" }), "hidden_act = gelu"),
        (json!({ "mlp_only_layers": [0] }), "mlp_only_layers = [0]"),
        (json!({ "quantization_config": { "quant_method": "awq" } }), "quantisation \"awq\""),
        (json!({ "rope_scaling": { "type": "dynamic" } }), "RoPE scaling \"dynamic\""),
        (json!({ "rope_scaling": { "factor": 2 } }), "no setting \"rope_type\""),
        (json!({ "rope_scaling": { "type": "linear", "factor": 0 } }), "no usable frequencies"),
        (json!({ "head_dim": 80 }), "head size is 80"),
        (
            json!({ "hidden_size": "32" }),
            "config.json cannot be loaded: its setting \"hidden_size\"",
        ),
        (json!({ "vocab_size": null }), "no setting \"vocab_size\""),
        (json!({ "tie_word_embeddings": false }), "no tensor \"lm_head.weight\""),
        (json!({ "vocab_size": 2 }), "its token \"ab\" is number 2"),
    ] {
        assert_refused(configured(settings).open(), words);
    }
    let folder = Folder::new();
    folder.write("model.safetensors", Folder::weights("I16"));
    assert_refused(folder.open(), "tensor type \"I16\"");
}

#[test]
fn a_file_that_is_missing_cut_off_or_a_stand_in_is_named() {
    for name in ["config.json", "model.safetensors", "tokenizer.json"] {
        let folder = Folder::new();
        folder.write(name, "<!doctype html><title>Sign in</title>");
        assert_refused(folder.open(), &format!("{name} is a web page"));
        folder.write(name, "version https://git-lfs.github.com/spec/v1\n");
        assert_refused(folder.open(), &format!("{name} is a Git LFS pointer"));
        fs::remove_file(folder.path().join(name)).unwrap();
        assert_refused(folder.open(), name);
    }
    let (folder, whole) = (Folder::new(), Folder::weights("F16"));
    for length in [0, 5, 100, whole.len() - 1] {
        folder.write("model.safetensors", &whole[..length]);
        assert_refused(folder.open(), "download it again");
    }
}

#[test]
fn an_index_names_a_missing_shard_and_cannot_reach_outside_its_folder() {
    let indexed = |second: &str| {
        let map = json!({ "weight_map": { "x": "a.safetensors", "y": second } });
        let folder = Folder::new().with("model.safetensors.index.json", map);
        let path = folder.path();
        fs::rename(path.join("model.safetensors"), path.join("a.safetensors")).unwrap();
        folder.open()
    };
    indexed("a.safetensors").unwrap();
    assert_refused(indexed("b.safetensors"), "b.safetensors is missing: it is shard 2 of 2");
    assert_refused(indexed("../b.safetensors"), "no file of its folder");
}

#[test]
fn a_sliding_window_limits_the_context_only_when_it_is_in_use() {
    let context = |settings| configured(settings).open().unwrap().graph.trained_context;
    assert_eq!(context(json!({ "sliding_window": 512, "use_sliding_window": true })), 512);
    assert_eq!(context(json!({ "sliding_window": 512, "use_sliding_window": false })), 8192);
    assert_eq!(context(json!({ "sliding_window": null, "use_sliding_window": true })), 8192);
}

#[test]
fn an_override_gives_the_rope_and_context_that_the_same_setting_in_the_file_would() {
    let with = |folder: &Folder, scaling: &str| {
        let wanted: RopeOverride = scaling.parse().unwrap();
        assert_eq!(wanted.to_string(), scaling);
        Model::open(folder.path(), &LoadOptions { rope_scaling: Some(wanted) })
    };
    let summary = |model: Model| (model.graph.rope.clone(), model.graph.trained_context);
    let yarn =
        json!({ "rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 8192 });
    let (plain, scaled) = (Folder::new(), configured(json!({ "rope_scaling": yarn })));
    assert_eq!(summary(scaled.open().unwrap()).1, 32768);
    assert_eq!(summary(with(&plain, "yarn:4").unwrap()), summary(scaled.open().unwrap()));
    assert_eq!(summary(with(&scaled, "none").unwrap()), summary(plain.open().unwrap()));
    assert_eq!(summary(with(&plain, "yarn:4:1000").unwrap()).1, 4000);
    let (rope, context) = summary(with(&plain, "linear:2").unwrap());
    assert_eq!((rope.frequencies[0], context), (0.5, 16384));

    let llama3 =
        json!({ "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4 });
    assert_refused(
        with(&configured(json!({ "rope_scaling": llama3 })), "yarn:2"),
        "cannot replace",
    );
    for wrong in ["", "yarn", "yarn:0.5", "yarn:nan", "yarn:2:0", "linear:2:8"] {
        assert!(wrong.parse::<RopeOverride>().is_err(), "{wrong}");
    }
}

#[test]
fn the_card_gathers_its_parts_from_every_file() {
    let templates =
        json!([{ "name": "tool_use", "template": "t" }, { "name": "default", "template": "d" }]);
    let folder = configured(json!({ "eos_token_id": 1 }))
        .with(
            "generation_config.json",
            json!({ "eos_token_id": [2, 99], "top_p": 0.5, "top_k": -1 }),
        )
        .with("special_tokens_map.json", json!({ "eos_token": "a" }))
        .with(
            "tokenizer_config.json",
            json!({ "bos_token": { "content": "<s>" }, "chat_template": templates }),
        );
    let card = folder.open().unwrap().card;
    assert_eq!(card.end_tokens, [0, 1, 2, 4]);
    assert_eq!((card.bos_token.as_deref(), card.add_bos), (Some("<s>"), false));
    assert_eq!((card.sampling.top_p, card.sampling.top_k), (Some(0.5), None));
    assert_eq!(
        (card.chat_template.as_deref(), card.tool_chat_template.as_deref()),
        (Some("d"), Some("t"))
    );

    let before = folder.open().unwrap().content_hash();
    folder.write("chat_template.jinja", "\u{feff}one\r\ntwo");
    assert_eq!(folder.open().unwrap().card.chat_template.unwrap(), "one\ntwo");
    assert_ne!(folder.open().unwrap().content_hash(), before);
}

#[test]
fn a_post_processor_that_adds_bos_sets_add_bos() {
    let template =
        json!({ "type": "TemplateProcessing", "single": [{ "SpecialToken": { "id": "<s>" } }] });
    let processor =
        json!({ "type": "Sequence", "processors": [{ "type": "ByteLevel" }, template] });
    let folder = Folder::new().with("tokenizer.json", json!({ "post_processor": processor }));
    let card = folder.open().unwrap().card;
    assert_eq!((card.bos_token.as_deref(), card.add_bos), (Some("<s>"), true));
}

#[test]
fn the_tokenizer_never_truncates_and_has_the_added_tokens_that_have_embeddings() {
    let added =
        json!({ "5": { "content": "<think>" }, "32": { "content": "<pad>", "special": true } });
    let folder = (Folder::new()
        .with("tokenizer.json", json!({ "truncation": { "max_length": 8 } })))
    .with("tokenizer_config.json", json!({ "added_tokens_decoder": added }));
    let tokenizer: Value =
        serde_json::from_str(&folder.open().unwrap().card.tokenizer_json).unwrap();
    assert_eq!(tokenizer["truncation"], Value::Null);
    let added = tokenizer["added_tokens"].as_array().unwrap();
    assert!(
        added.iter().map(|token| &token["content"]).eq(["<s>", "<|im_end|>", "<think>"].iter())
    );
}

#[test]
fn a_config_saved_with_a_byte_order_mark_loads() {
    let folder = Folder::new();
    folder.write("config.json", ["\u{feff}".as_bytes(), &folder.read("config.json")].concat());
    assert_eq!(folder.open().unwrap().graph.experts_used, 1);
}

#[test]
fn an_embedding_model_loads_with_no_head_and_no_prefix_and_appends_its_token() {
    let facts = |folder: &Folder| {
        let card = folder.open().unwrap().card;
        (card.embedding_length, card.appended_token, card.embeddings_only, card.add_bos)
    };
    assert_eq!(facts(&Folder::new()), (32, None, false, false));

    let single = json!([{ "Sequence": { "id": "A" } }, { "SpecialToken": { "id": "<|im_end|>" } }]);
    let steps =
        json!([{ "type": "ByteLevel" }, { "type": "TemplateProcessing", "single": single }]);
    let tokenizer = json!({ "post_processor": { "type": "Sequence", "processors": steps } });
    for tied in [true, false] {
        let folder = configured(json!({ "tie_word_embeddings": tied }));
        folder.write("model.safetensors", Folder::weights_under("", "F16"));
        assert_eq!(facts(&folder), (32, None, !tied, false));
        let folder = folder.with("tokenizer.json", tokenizer.clone());
        assert_eq!(facts(&folder), (32, Some(4), true, false));
    }
}

#[test]
fn pooling_other_than_by_the_last_token_is_refused() {
    let pooled = |last: bool| {
        let folder = Folder::new();
        fs::create_dir(folder.path().join("1_Pooling")).unwrap();
        let modes = json!({ "pooling_mode_lasttoken": last, "pooling_mode_mean_tokens": !last });
        folder.with("1_Pooling/config.json", modes).open()
    };
    assert!(pooled(true).unwrap().card.embeddings_only);
    assert_refused(pooled(false), "pooling \"mean_tokens\"");
}
