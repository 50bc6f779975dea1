//! The sampler's passes. `sample.glsl` explains them.

use super::{Context, Lowering};
use crate::dispatch::{Dispatch, Extent, Place, Section};
use crate::inputs::{Passes, RESULT_PAIRS};

/// The logits that one workgroup takes.
pub(crate) const SAMPLE_CHUNK: usize = 2048;
pub(crate) const HISTOGRAM_BINS: usize = 1024;

impl Lowering<'_> {
    pub(super) fn sample(&mut self, passes: Passes) {
        let Context { graph, placement, .. } = self.context;
        self.variant = "plain_sample";
        let pass = |file| {
            Dispatch::new(file, 256)
                .with("VOCAB", graph.vocab)
                .with("CHUNK", SAMPLE_CHUNK)
                .with("BINS", HISTOGRAM_BINS)
                .over(Extent::ROWS, graph.vocab.div_ceil(SAMPLE_CHUNK))
                .reads("draws", Section::Draws)
        };

        let scan = pass("scan.comp")
            .reads("tables", Section::Tables)
            .reads("drawn", placement.drawn)
            .reads("logits", self.context.logits())
            .writes("adjusted", placement.adjusted)
            .writes("summaries", placement.summaries)
            .writes("histograms", placement.histograms);
        self.push("scan", scan);

        let histograms = [passes.top_k || passes.top_p, passes.top_k, passes.top_p];
        for (histogram, _) in histograms.into_iter().enumerate().filter(|&(_, needed)| needed) {
            let count = pass("count.comp")
                .with("HISTOGRAM", histogram)
                .reads("adjusted", placement.adjusted)
                .reads("summaries", placement.summaries)
                .writes("histograms", placement.histograms);
            self.push("count", count);
        }
        if passes.random {
            let share = pass("share.comp")
                .reads("summaries", placement.summaries)
                .reads("histograms", placement.histograms)
                .writes("adjusted", placement.adjusted)
                .writes("chunk_shares", placement.chunk_shares);
            self.push("share", share);
        }

        let pick = pass("pick.comp")
            .with("RESULT_PAIRS", RESULT_PAIRS)
            .over(Extent::ROWS, 1)
            .reads("logits", self.context.logits())
            .reads("shares", placement.adjusted)
            .reads("chunk_shares", placement.chunk_shares)
            .reads("summaries", placement.summaries)
            .writes("drawn", placement.drawn)
            .writes("results", Place::Results);
        self.push("pick", pick);
    }
}
