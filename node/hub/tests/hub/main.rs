//! The hub client against a stand-in server.
#![cfg(test)]

mod stand_in;

use std::fs;
use std::path::{Path, PathBuf};

use lazaret_hub::{HubError, Progress, Settings, resolve_with};
use stand_in::{COMMIT, REPO, StandIn, checksum, contents};

const FOLDER: &[&str] =
    &["config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors"];

fn resolve(hub: &StandIn, suffix: &str) -> Result<PathBuf, HubError> {
    resolve_with(&hub.settings, &format!("{REPO}{suffix}"), &mut ())
}

fn cached(hub: &StandIn) -> PathBuf {
    hub.settings.cache.join("models--owner--model")
}

#[test]
fn a_folder_arrives_in_the_layout_of_pythons_cache_without_its_other_files() {
    let hub = StandIn::with(&[FOLDER, &["README.md", "onnx/model.onnx", "m-Q8_0.gguf"]].concat());
    let folder = resolve(&hub, "").unwrap();
    assert_eq!(folder, cached(&hub).join("snapshots").join(COMMIT));
    assert_eq!(fs::read_to_string(cached(&hub).join("refs/main")).unwrap(), COMMIT);
    for name in FOLDER {
        assert_eq!(fs::read(folder.join(name)).unwrap(), contents(name));
        let blob = Path::new("../../blobs").join(checksum(name));
        assert_eq!(fs::read_link(folder.join(name)).unwrap(), blob);
    }
    assert_eq!(hub.fetched().len(), FOLDER.len());
}

#[test]
fn sharded_safetensors_come_with_their_index_and_not_with_a_second_copy() {
    let shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    let rest = ["config.json", "tokenizer.model", "model.safetensors.index.json"];
    let hub = StandIn::with(&[&shards[..], &rest, &["consolidated.safetensors"]].concat());
    let folder = resolve(&hub, "").unwrap();
    assert!(shards.iter().chain(&rest).all(|name| folder.join(name).is_file()));
    assert_eq!(hub.fetched().len(), 5);
}

#[test]
fn a_mirror_that_lags_behind_the_commit_it_names_gives_the_one_it_holds() {
    let hub = StandIn::with(FOLDER);
    hub.state().lags_at = Some("../elsewhere");
    let error = resolve(&hub, "").unwrap_err().to_string();
    assert!(error.contains("is no commit"), "{error}");

    hub.state().lags_at = Some(COMMIT);
    let folder = resolve(&hub, "").unwrap();
    assert_eq!(folder, cached(&hub).join("snapshots").join(COMMIT));
    assert!(FOLDER.iter().all(|name| fs::read(folder.join(name)).unwrap() == contents(name)));
}

#[test]
fn a_warm_cache_needs_no_network() {
    let hub = StandIn::with(FOLDER);
    let first = resolve(&hub, "").unwrap();
    hub.state().requests.clear();
    assert_eq!(resolve(&hub, "").unwrap(), first);
    assert!(hub.state().requests.is_empty());
}

#[test]
fn a_cache_that_python_filled_serves_offline_and_is_completed_online() {
    let mut hub = StandIn::with(FOLDER);
    let folder = resolve(&hub, "").unwrap();
    fs::remove_dir_all(cached(&hub).join("lazaret")).unwrap();
    fs::remove_file(folder.join("chat_template.jinja")).unwrap();
    hub.state().requests.clear();

    hub.settings.offline = true;
    assert_eq!(resolve(&hub, "").unwrap(), folder);
    assert!(hub.state().requests.is_empty());
    hub.settings.offline = false;
    hub.state().token = Some("unknown to the client");
    assert_eq!(resolve(&hub, "").unwrap(), folder);
    hub.state().token = None;
    resolve(&hub, "").unwrap();
    assert!(folder.join("chat_template.jinja").is_file());
    assert_eq!(hub.fetched(), [], "the blob was still there");
}

#[test]
fn offline_a_model_that_is_not_cached_is_refused_unasked() {
    let mut hub = StandIn::with(FOLDER);
    hub.settings.offline = true;
    assert!(resolve(&hub, "").unwrap_err().to_string().contains("HF_HUB_OFFLINE"));
    assert!(hub.state().requests.is_empty());
}

#[test]
fn a_quant_picks_its_file_as_a_whole_word_in_any_case() {
    let names = ["m-Q4_K_M.gguf", "m-Q4_K.gguf", "m-BF16.gguf", "my m.f16.gguf", "mmproj-F16.gguf"];
    let hub = StandIn::with(&names);
    for (suffix, index) in [("", 0), (":q4_k", 1), (":F16", 3), (":m-BF16.gguf", 2)] {
        assert_eq!(fs::read(resolve(&hub, suffix).unwrap()).unwrap(), contents(names[index]));
    }
    let message = resolve(&hub, ":Q9").unwrap_err().to_string();
    assert!(message.contains("m-Q4_K_M") && !message.contains("mmproj"), "{message}");
}

#[test]
fn a_quant_that_fits_two_models_or_a_folder_is_refused() {
    let hub = StandIn::with(&["a-Q8_0.gguf", "b-Q8_0.gguf"]);
    assert!(matches!(resolve(&hub, ":Q8_0"), Err(HubError::Undecided { .. })));
    assert!(matches!(resolve(&StandIn::with(FOLDER), ":Q8_0"), Err(HubError::NoGguf(_))));
    assert!(matches!(resolve(&StandIn::with(&["README.md"]), ""), Err(HubError::NoModel(_))));
}

#[test]
fn every_shard_of_a_gguf_is_fetched_and_the_first_is_returned() {
    let shards = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"];
    let hub = StandIn::with(&shards);
    let first = resolve(&hub, ":Q8_0").unwrap();
    assert!(first.ends_with(shards[0]));
    assert_eq!(
        fs::read(first.parent().unwrap().join("..").join(shards[1])).unwrap(),
        contents(shards[1])
    );
    let partial = StandIn::with(&shards[..1]);
    assert!(matches!(resolve(&partial, ":Q8_0"), Err(HubError::MissingShard { .. })));
}

#[derive(Default)]
struct Starts(Vec<u64>, u64);

impl Progress for Starts {
    fn start(&mut self, _: &str, done: u64, _: u64) {
        self.0.push(done);
    }

    fn advance(&mut self, bytes: u64) {
        self.1 += bytes;
    }
}

#[test]
fn a_download_that_keeps_breaking_goes_on_from_where_it_stopped() {
    let hub = StandIn::with(&["m.gguf"]);
    hub.state().cut_after = Some(1000);
    let mut progress = Starts::default();
    let path = resolve_with(&hub.settings, REPO, &mut progress).unwrap();
    assert_eq!(fs::read(path).unwrap(), contents("m.gguf"));
    assert_eq!(progress.0, (0..10).map(|n| n * 1000).collect::<Vec<_>>());
    assert_eq!(progress.1, 10_000);
}

fn with_a_failed_download() -> StandIn {
    let hub = StandIn::with(&["m.gguf"]);
    (hub.state().cut_after, hub.state().answers_left) = (Some(4000), Some(1));
    assert!(matches!(resolve(&hub, ""), Err(HubError::Network { .. })));
    (hub.state().cut_after, hub.state().answers_left) = (None, None);
    hub.state().requests.clear();
    hub
}

#[test]
fn the_next_run_resumes_a_download_that_failed() {
    let hub = with_a_failed_download();
    assert_eq!(fs::read(resolve(&hub, "").unwrap()).unwrap(), contents("m.gguf"));
    assert_eq!(hub.fetched(), [("m.gguf".to_owned(), 4000)]);
}

#[test]
fn a_server_that_ignores_ranges_gives_a_whole_file_or_an_error() {
    let hub = with_a_failed_download();
    (hub.state().ignores_ranges, hub.state().cut_after) = (true, Some(2000));
    assert!(matches!(resolve(&hub, ""), Err(HubError::Network { .. })));
    hub.state().cut_after = None;
    assert_eq!(fs::read(resolve(&hub, "").unwrap()).unwrap(), contents("m.gguf"));
}

#[test]
fn a_file_with_the_wrong_checksum_is_not_kept() {
    for names in [FOLDER, &["m.gguf"]] {
        let hub = StandIn::with(names);
        hub.state().flips_a_bit = true;
        assert!(matches!(resolve(&hub, ""), Err(HubError::Damaged(_))));
        assert_eq!(fs::read_dir(cached(&hub).join("blobs")).unwrap().count(), 0);
    }
}

#[test]
fn two_downloads_at_once_fetch_each_file_once() {
    let hub = StandIn::with(FOLDER);
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| resolve(&hub, "").unwrap());
        }
    });
    assert_eq!(hub.fetched().len(), FOLDER.len());
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_where_it_redirects() {
    let (mut hub, storage) = (StandIn::with(&["m.gguf"]), StandIn::with(&["m.gguf"]));
    hub.state().token = Some("secret");
    hub.state().redirects_files_to = Some(storage.settings.endpoint.clone());
    assert!(resolve(&hub, "").unwrap_err().to_string().contains("HF_TOKEN"));

    hub.settings.token = Some("secret".to_owned());
    storage.state().cut_after = Some(6000);
    assert_eq!(fs::read(resolve(&hub, "").unwrap()).unwrap(), contents("m.gguf"));
    let seen: Vec<_> =
        storage.state().requests.iter().map(|r| (r.from, r.authorization.clone())).collect();
    assert_eq!(seen, [(0, None), (6000, None)]);
}

#[test]
fn the_token_follows_a_redirect_within_the_hub() {
    let mut hub = StandIn::with(&["m.gguf"]);
    (hub.state().token, hub.settings.token) = (Some("secret"), Some("secret".to_owned()));
    let path = resolve_with(&hub.settings, "owner/renamed", &mut ()).unwrap();
    assert_eq!(fs::read(path).unwrap(), contents("m.gguf"));
}

#[test]
fn a_listing_cannot_put_a_file_outside_the_snapshot() {
    let hub = StandIn::with(&["../m.gguf"]);
    assert!(matches!(resolve(&hub, ""), Err(HubError::BadAnswer { .. })));
    assert!(!hub.settings.cache.exists());
}

#[test]
fn a_path_is_returned_as_it_is_and_a_mistyped_one_never_reaches_the_hub() {
    let hub = StandIn::with(FOLDER);
    let resolve = |model: &str| resolve_with(&hub.settings, model, &mut ());
    assert_eq!(resolve("src/lib.rs").unwrap(), Path::new("src/lib.rs"));
    for model in ["", "qwen3", "models/x.gguf", "./x", "/x", "a/b/c", "a/..", "a/b?c", "a/b:"] {
        assert!(matches!(resolve(model), Err(HubError::NoSuchPath(_))), "{model}");
    }
    assert!(hub.state().requests.is_empty());
    assert!(matches!(resolve("owner/other"), Err(HubError::NotFound(_))));
}

#[test]
fn the_variables_mean_what_they_mean_to_python() {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("hf")).unwrap();
    fs::write(home.path().join("hf/token"), "saved\n").unwrap();
    let with = |set: &[(&str, &str)]| {
        let set = [set, &[("HOME", home.path().to_str().unwrap())]].concat();
        Settings::from_variables(|name| Some(set.iter().find(|v| v.0 == name)?.1.to_owned()))
    };
    let plain = with(&[("HF_TOKEN", ""), ("HF_HUB_OFFLINE", "0")]);
    assert_eq!(plain.cache, home.path().join(".cache/huggingface/hub"));
    assert_eq!((plain.token, plain.offline), (None, false));
    let moved = with(&[("HF_HOME", "~/hf"), ("HF_HUB_OFFLINE", "True")]);
    assert_eq!(moved.cache, home.path().join("hf/hub"));
    assert_eq!((moved.token.as_deref(), moved.offline), (Some("saved"), true));
    let set = with(&[("HF_HOME", "~/hf"), ("HF_HUB_CACHE", "/c"), ("HF_TOKEN", "given")]);
    assert_eq!((set.cache.to_str(), set.token.as_deref()), (Some("/c"), Some("given")));
}
