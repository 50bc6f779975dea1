//! The CPU back end through the `Backend` trait, on small random models.
#![allow(clippy::unwrap_used, reason = "tests")]

mod contract;
mod same_bits;
mod variants;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::{
    Backend, Flags, Input, KvRequest, Output, PAGE_TOKENS, PageId, Role, Slot, Span, Step, TokenId,
    Want,
};
use lazaret_cpu::{CpuBackend, CpuOptions};
use lazaret_graph::Graph;

/// A back end whose cache starts as NaN.
fn open(graph: &Arc<Graph>, threads: usize, flags: Flags) -> CpuBackend {
    let kv = KvRequest { context: Some(1024), tokens: Some(160 * PAGE_TOKENS) };
    let options = CpuOptions { threads: Some(threads), kv, flags };
    let mut backend = CpuBackend::open(Arc::clone(graph), &options).unwrap();
    backend.poison_cache();
    backend
}

fn without(names: &[&str]) -> Flags {
    let mut flags = Flags::default();
    names.iter().for_each(|name| flags.set(name, false).unwrap());
    flags
}

fn run(backend: &mut CpuBackend, role: Role, spans: Vec<Span>) -> Vec<Output> {
    backend.run(&Step { role, spans }, Duration::ZERO).unwrap()
}

fn logits(output: Output) -> Vec<f32> {
    let Output::Logits(logits) = output else { panic!("{output:?} has no logits") };
    assert!(logits.iter().all(|logit| logit.is_finite()));
    logits
}

/// A fixed text, and where it is cached.
#[derive(Clone)]
struct Text {
    seed: usize,
    slot: u32,
    pages: Vec<u32>,
}

impl Text {
    fn new(seed: usize, pages: impl IntoIterator<Item = u32>) -> Self {
        let pages: Vec<_> = pages.into_iter().collect();
        Self { seed, slot: pages[0], pages }
    }

    fn span(&self, positions: Range<usize>, want: Want) -> Span {
        let token = |at: usize| TokenId(((at * at * 31 + at * 577 + self.seed * 101) % 251) as u32);
        Span {
            slot: Slot(self.slot),
            start: positions.start,
            input: Input::Tokens(positions.map(token).collect()),
            pages: self.pages.iter().copied().map(PageId).collect(),
            want,
        }
    }

    /// The logits after each of `positions`, which run alone, `chunk` at a time.
    fn feed(
        &self,
        backend: &mut CpuBackend,
        role: Role,
        positions: Range<usize>,
        chunk: usize,
    ) -> Vec<f32> {
        let step = |start: usize| {
            let span = self.span(start..positions.end.min(start + chunk), Want::Logits);
            logits(run(backend, role, vec![span]).remove(0))
        };
        positions.clone().step_by(chunk).flat_map(step).collect()
    }
}
