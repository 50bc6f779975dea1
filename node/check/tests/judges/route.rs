//! The ways that a model can be run: each back end, with its tuned kernels and with its plain ones.

use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::{
    Backend, BackendKind, Flags, Input, KvRequest, Output, PAGE_TOKENS, PageId, Role, Slot, Span,
    Step, TokenId, Want,
};
use lazaret_cpu::{CpuBackend, CpuOptions};
use lazaret_graph::Graph;
use lazaret_vulkan::{Gpu, VulkanBackend, VulkanOptions};

use crate::reference::{Divergence, Reference};

/// Spans of these lengths, over and over, reach the kernels for one row, a few and many.
const SPANS: [usize; 4] = [37, 1, 3, 64];

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub backend: BackendKind,
    pub tuned: bool,
}

/// Makes a test of each route from a function that takes one. Attributes go to the Vulkan tests.
macro_rules! on_every_route {
    ($($(#[$on_vulkan:meta])* $judge:ident),+ $(,)?) => {$(
        mod $judge {
            use lazaret_backend::BackendKind;

            use crate::route::Route;

            #[test]
            fn on_the_cpu() {
                super::$judge(Route { backend: BackendKind::Cpu, tuned: true });
            }

            #[test]
            fn on_the_cpu_with_plain_kernels() {
                super::$judge(Route { backend: BackendKind::Cpu, tuned: false });
            }

            #[test]
            $(#[$on_vulkan])*
            fn on_vulkan() {
                super::$judge(Route { backend: BackendKind::Vulkan, tuned: true });
            }

            #[test]
            $(#[$on_vulkan])*
            fn on_vulkan_with_plain_kernels() {
                super::$judge(Route { backend: BackendKind::Vulkan, tuned: false });
            }
        }
    )+};
}
pub(crate) use on_every_route;

impl Route {
    /// A software driver compiles shaders slowly, and anew for each model, so it gets fewer models.
    pub fn is_emulated(self) -> bool {
        self.backend == BackendKind::Vulkan && best_gpu().software
    }

    /// How far from the judge it is, with every token in the prompt and with every token generated.
    pub fn judge(self, name: &str, graph: &Arc<Graph>, reference: &Reference) -> [Divergence; 2] {
        let mut backend = self.open(graph.clone(), reference.tokens.len());
        [Role::Prompt, Role::Generated].map(|role| {
            let divergence = reference.divergence(&logits(&mut *backend, role, &reference.tokens));
            let kernels = if self.tuned { "tuned" } else { "plain" };
            println!("{name}, {} {kernels}, {role:?}: {divergence}", backend.device().id);
            divergence
        })
    }

    pub fn open(self, graph: Arc<Graph>, tokens: usize) -> Box<dyn Backend> {
        let flags = if self.tuned { Flags::default() } else { Flags::all_off(self.backend) };
        let kv = KvRequest { context: Some(tokens), tokens: Some(tokens) };
        match self.backend {
            BackendKind::Cpu => {
                let options = CpuOptions { threads: Some(1), kv, flags };
                Box::new(CpuBackend::open(graph, &options).unwrap())
            }
            BackendKind::Vulkan => {
                let index = best_gpu().index;
                let options = VulkanOptions { index, kv, flags, ..Default::default() };
                Box::new(VulkanBackend::open(graph, &options).unwrap())
            }
            other => panic!("{other:?} is not a native back end"),
        }
    }
}

fn best_gpu() -> Gpu {
    let gpus = lazaret_vulkan::devices().unwrap_or_default();
    gpus.into_iter().next().expect("no Vulkan device: source tests/environment.sh")
}

fn logits(backend: &mut dyn Backend, role: Role, tokens: &[TokenId]) -> Vec<f32> {
    let most = backend.limits().rows(role).min(backend.limits().outputs);
    let pages: Vec<PageId> = (0..tokens.len().div_ceil(PAGE_TOKENS) as u32).map(PageId).collect();
    let (mut all, mut start, mut lengths) = (Vec::new(), 0, SPANS.iter().cycle());
    while start < tokens.len() {
        let end = tokens.len().min(start + most.min(*lengths.next().unwrap()));
        let input = Input::Tokens(tokens[start..end].to_vec());
        let span = Span { slot: Slot(0), start, input, pages: pages.clone(), want: Want::Logits };
        let outputs = backend.run(&Step { role, spans: vec![span] }, Duration::from_secs(600));
        match &outputs.unwrap()[..] {
            [Output::Logits(logits)] => all.extend(logits),
            other => panic!("wanted logits, got {other:?}"),
        }
        start = end;
    }
    all
}
