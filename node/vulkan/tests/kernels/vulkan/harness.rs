//! Opens both back ends on one model, and compares their logits.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use lazaret_backend::*;
use lazaret_cpu::{CpuBackend, CpuOptions};
use lazaret_graph::Graph;
use lazaret_vulkan::{Gpu, Overrides, VulkanBackend, VulkanOptions, devices, validation_errors};

pub const LIMIT: Duration = Duration::from_secs(600);
const KV: KvRequest = KvRequest { context: Some(8192), tokens: Some(8192) };

/// Two splits, so that the third page is a split's second.
pub const FEW_SPLITS: &str = r#"{"split_groups": 2}"#;

pub static GPU: LazyLock<Gpu> = LazyLock::new(|| {
    devices().unwrap().into_iter().next().expect("no Vulkan device: see tests/run")
});

/// A back end whose scratch and cache start as NaN, and which must leave no validation error.
pub struct Tested(VulkanBackend);

impl Tested {
    pub fn open(graph: &Arc<Graph>) -> Self {
        Self::tuned(graph, Overrides::default().tuning.as_deref().unwrap_or("{}"))
    }

    pub fn tuned(graph: &Arc<Graph>, tuning: &str) -> Self {
        let overrides = Overrides { tuning: Some(tuning.into()), ..Overrides::default() };
        let options = VulkanOptions {
            index: GPU.index,
            kv: KV,
            overrides,
            validate: GPU.software,
            ..Default::default()
        };
        let mut backend = VulkanBackend::open(graph.clone(), &options).unwrap();
        backend.poison().unwrap();
        Self(backend)
    }

    /// Replans with these variants off, and poisons again.
    pub fn turn_off<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        let mut flags = Flags::default();
        names.into_iter().for_each(|name| flags.set(name, false).unwrap());
        self.set_flags(&flags).unwrap();
        self.poison().unwrap();
    }

    /// Replans with no tuned variants but these.
    pub fn keep_only(&mut self, names: &[&str]) {
        let all = BackendKind::Vulkan.tuned().iter().map(|variant| variant.name);
        self.turn_off(all.filter(|name| !names.contains(name)));
    }

    /// The variants that were dispatched since the last call.
    pub fn ran(&mut self) -> BTreeSet<String> {
        self.take_usage().keys().map(|label| label.split(' ').next().unwrap().to_owned()).collect()
    }
}

impl Deref for Tested {
    type Target = VulkanBackend;
    fn deref(&self) -> &VulkanBackend {
        &self.0
    }
}

impl DerefMut for Tested {
    fn deref_mut(&mut self) -> &mut VulkanBackend {
        &mut self.0
    }
}

impl Drop for Tested {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(validation_errors().first(), None);
        }
    }
}

pub fn reference(graph: &Arc<Graph>) -> CpuBackend {
    let options = CpuOptions { threads: Some(1), kv: KV, flags: Flags::all_off(BackendKind::Cpu) };
    CpuBackend::open(graph.clone(), &options).unwrap()
}

pub fn tokens(graph: &Graph, seed: u64, count: usize) -> Vec<TokenId> {
    let sampling = Sampling { seed, ..Sampling::GREEDY };
    (0..count).map(|i| TokenId((sampling.random_bits(i) % graph.vocab as u64) as u32)).collect()
}

pub fn span(pages: &[u32], start: usize, tokens: &[TokenId], want: Want) -> Span {
    let (slot, input) = (Slot(pages[0]), Input::Tokens(tokens.to_vec()));
    Span { slot, start, input, pages: pages.iter().copied().map(PageId).collect(), want }
}

/// The logits of every row of one step.
pub fn logits(backend: &mut dyn Backend, role: Role, spans: Vec<Span>) -> Vec<f32> {
    let outputs = backend.run(&Step { role, spans }, LIMIT).unwrap();
    outputs
        .into_iter()
        .flat_map(|output| if let Output::Logits(all) = output { all } else { vec![] })
        .collect()
}

/// A prompt of 40 tokens, then one generated token, then two and then five at a time.
pub fn short_run(backend: &mut dyn Backend, graph: &Graph) -> [Vec<f32>; 2] {
    let all = tokens(graph, 1, 48);
    let mut run = |role, range: std::ops::Range<usize>| {
        logits(backend, role, vec![span(&[3], range.start, &all[range], Want::Logits)])
    };
    let prompt = run(Role::Prompt, 0..40);
    [prompt, [40..41, 41..43, 43..48].map(|range| run(Role::Generated, range)).concat()]
}

/// How far each row is from the reference, as a share of the reference's size.
pub fn errors(found: &[f32], expected: &[f32], vocab: usize) -> Vec<f32> {
    assert_eq!(found.len(), expected.len());
    let error = |(found, expected): (&[f32], &[f32])| {
        let difference: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
        (difference / expected.iter().map(|b| b * b).sum::<f32>()).sqrt()
    };
    found.chunks(vocab).zip(expected.chunks(vocab)).map(error).collect()
}

/// Float kernels differ from the reference by rounding to f16 at most.
pub const FLOAT: f32 = 0.004;
/// Int8 activations cost about 0.6% in each product.
pub const INT8: f32 = 0.04;

/// Every row is within `limit`. In a mixture of experts a near tie may flip, so there a quarter of
/// the rows need only be numbers.
#[track_caller]
pub fn assert_close(graph: &Graph, found: &[f32], expected: &[f32], limit: f32, what: &str) {
    let errors = errors(found, expected, graph.vocab);
    let allowed = if graph.experts_used > 0 { errors.len() / 4 } else { 0 };
    let wrong = errors.iter().filter(|&&error| error > limit).count();
    assert!(
        !errors.is_empty() && errors.iter().all(|e| e.is_finite()) && wrong <= allowed,
        "{what}: {errors:?}"
    );
}
