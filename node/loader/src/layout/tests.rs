use std::collections::HashSet;

use lazaret_backend::{BackendKind, PlanHash};
use lazaret_graph::WeightType;
use lazaret_model::synthetic::{self, Shape};

use super::*;

const MB: u64 = 1_000_000;

/// A layer has about 1 MB of weights, and 4 MB of cache for 4,096 tokens.
fn graph() -> Arc<Graph> {
    Arc::new(synthetic::graph(&Shape { layers: 4, ..Shape::TINY_QWEN3 }, WeightType::Q8_0, 1))
}

fn target(choice: DeviceChoice) -> Target {
    let (DeviceChoice::Vulkan(Some(index)), mut target) = (choice, Target::cpu()) else {
        return Target::cpu();
    };
    target.index = Some(index);
    target.device.backend = BackendKind::Vulkan;
    (target.device.id, target.device.class) = (format!("vulkan:{index}"), format!("model {index}"));
    target
}

/// `words` are the device, the value of `-ngl`, and perhaps `host` or a device for prompts.
fn options(words: &str) -> Options {
    let words: Vec<_> = words.split(' ').collect();
    let sharing = Sharing {
        prefill_device: words.get(2).and_then(|word| word.parse().ok()),
        gpu_layers: words[1].parse().unwrap(),
        host_weights: words.contains(&"host"),
    };
    Options { device: words[0].parse().unwrap(), sharing, ..Options::default() }
}

/// On GPUs that have `free` bytes.
fn lay_out(options: &Options, free: u64) -> Layout {
    let memory = |share: &Share| {
        let fixed = share.graph.weight_bytes() - share.host_weight_bytes() as u64;
        Ok(Memory { free, fixed, preferred_tokens: 0 })
    };
    let prefill = options.sharing.prefill_device.map(target);
    Layout::on(&graph(), options, target(options.device), prefill, memory).unwrap()
}

fn places(layout: &Layout) -> String {
    let place =
        |(share, _): (&Share, _)| format!("{} {}", share.graph.attention.layers, share.device().id);
    layout.shares().map(place).collect::<Vec<_>>().join(", ")
}

fn hash(layout: &Layout) -> PlanHash {
    layout.plan(&Flags::default()).hash(&graph(), &layout.device(), b"", b"")
}

#[test]
fn each_placement_has_its_own_devices_and_its_own_hash() {
    let expected = [
        ("cpu all", "4 cpu"),
        ("vulkan:0 all", "4 vulkan:0"),
        ("vulkan:0 1", "3 cpu, 1 vulkan:0"),
        ("vulkan:0 3", "1 cpu, 3 vulkan:0"),
        ("vulkan:0 0 host", "4 vulkan:0"),
        ("vulkan:0 2 host", "4 vulkan:0"),
        ("vulkan:0 all cpu", "4 cpu, 4 vulkan:0"),
        ("cpu all vulkan:0", "4 vulkan:0, 4 cpu"),
        ("vulkan:0 all vulkan:1", "4 vulkan:1, 4 vulkan:0"),
        ("vulkan:0 all vulkan:2", "4 vulkan:2, 4 vulkan:0"),
        ("vulkan:2 all vulkan:1", "4 vulkan:1, 4 vulkan:2"),
        ("cpu 1 vulkan:0", "3 cpu, 1 vulkan:0, 4 cpu"),
    ];
    let mut hashes = HashSet::new();
    for (words, devices) in expected {
        let layout = lay_out(&options(words), 0);
        assert_eq!(places(&layout), devices, "{words}");
        assert!(hashes.insert(hash(&layout)), "{words}");
    }
}

#[test]
fn options_that_come_to_one_placement_have_one_hash() {
    for [a, b] in [
        ["vulkan:0 99", "vulkan:0 all"],
        ["vulkan:0 all vulkan:0", "vulkan:0 all"],
        ["vulkan:0 0 vulkan:1", "cpu all"],
        ["cpu 2 host", "cpu all"],
    ] {
        assert_eq!(hash(&lay_out(&options(a), 0)), hash(&lay_out(&options(b), 0)), "{a}");
    }
}

#[test]
fn with_no_layers_on_the_gpu_it_is_the_cpu_route_and_no_gpu_is_looked_for() {
    let options = options("vulkan:99 0");
    let layout = Layout::choose(&graph(), &options, false).unwrap();
    assert_eq!((layout.device(), layout.shares().count()), (lazaret_cpu::device(), 1));
    assert!(!options.may_use_gpu() && layout.cpu_fallback.is_none());
}

#[test]
fn auto_takes_the_layers_that_fit_with_their_cache_and_says_when_that_is_not_all() {
    let chosen = |options: &Options, free| {
        let layout = lay_out(options, free);
        (places(&layout), layout.cpu_fallback.unwrap_or_default())
    };
    let mut auto = options("vulkan:0 auto");
    assert_eq!(chosen(&auto, 30 * MB), ("4 vulkan:0".into(), "".into()));
    let why = |count| format!("only {count} of 4 layers fit on vulkan:0");
    assert_eq!(chosen(&auto, 14 * MB), ("2 cpu, 2 vulkan:0".into(), why(2)));
    assert_eq!(chosen(&auto, MB), ("4 cpu".into(), why(0)));
    auto.kv.context = Some(256);
    assert_eq!(chosen(&auto, 14 * MB).0, "4 vulkan:0");
}

#[test]
fn auto_with_host_weights_moves_weights_and_leaves_the_cpu_nothing() {
    let layout = lay_out(&options("vulkan:0 auto host"), 20 * MB + MB / 2);
    assert_eq!((&places(&layout)[..], &layout.cpu_fallback), ("4 vulkan:0", &None));
    assert_eq!(layout.sharing.gpu_layers, GpuLayers::Count(2));
}

#[test]
fn what_auto_chose_is_chosen_again_whatever_memory_is_free() {
    for words in ["vulkan:0 auto", "cpu auto vulkan:0", "vulkan:0 auto host"] {
        for free in [MB, 14 * MB, 30 * MB] {
            let first = lay_out(&options(words), free);
            let again = Options {
                device: first.device_choice,
                sharing: first.sharing,
                ..Options::default()
            };
            for free in [0, 1000 * MB] {
                assert_eq!(hash(&lay_out(&again, free)), hash(&first), "{words}");
            }
        }
    }
}

#[test]
fn the_error_for_a_model_that_does_not_fit_names_ngl_auto() {
    let kv = KvRequest { context: Some(1 << 40), tokens: None };
    let options = Options { kv, ..options("cpu all") };
    let error = lay_out(&options, 0).open(&options).err().unwrap().to_string();
    assert!(error.contains("does not fit on cpu:") && error.contains("-ngl auto"), "{error}");
}
