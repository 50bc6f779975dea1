//! The tuned matrix products, for one row or many, dense or by expert.
//!
//! Rows that share a matrix are gathered into panels, and a task multiplies one panel by one strip
//! of weights. What becomes of the sums (stored, added to the residual, gated) is the only
//! difference between the fused variants, so they all give the same products to the bit.

#![allow(unsafe_code, reason = "threads write their own columns of shared rows")]

mod integer;
mod layout;
mod packed;

use std::ops::Range;

use integer::Rounded;
use lazaret_formats::BLOCK;
pub use packed::PackedWeights;

use crate::pool::Parts;
use crate::simd::with_simd;
use crate::{Isa, Line, Pool, STRIP, at_least, exp, float};

/// The most rows in a panel. Their sums, 6 KiB, stay in the first-level cache.
const PANEL: usize = 48;

/// Rows of activations, ready to be multiplied. It keeps its memory from one product to the next.
#[derive(Default)]
pub struct Operands {
    width: usize,
    /// For each row in the panels' order, which vector of the result it makes. No two are equal.
    order: Vec<usize>,
    panels: Vec<Panel>,
    /// For quantised weights and for the others, each `[panel][block][row]`.
    rounded: Vec<Rounded>,
    floats: Vec<Line>,
}

struct Panel {
    rows: Range<usize>,
    expert: usize,
}

/// One product of the operands.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// In [`PackedWeights`]. Experts follow the first of them.
    pub matrix: usize,
    pub bias: Option<&'a [f32]>,
    pub finish: Finish,
}

#[derive(Clone, Copy)]
pub enum Finish {
    Store,
    /// Adds to what the result holds.
    Add,
    /// Stores its SiLU times the product with this other matrix.
    Gate {
        up: usize,
    },
}

impl Operands {
    /// Takes the vectors of `input` for `targets`. With `experts`, result `i` is the product of
    /// expert `experts[i]`, and each input vector serves an equal run of results.
    pub fn load(
        &mut self,
        pool: &mut Pool,
        weights: &PackedWeights,
        targets: &[Target],
        (input, width): (&[f32], usize),
        experts: Option<&[usize]>,
    ) {
        let vectors = input.len() / width;
        let results = experts.map_or(vectors, <[usize]>::len);
        self.arrange(results, |result| experts.map_or(0, |experts| experts[result]));
        self.width = width;
        let vector = |result: usize| &input[result / (results / vectors) * width..][..width];

        let matrices = targets.iter().flat_map(|target| match target.finish {
            Finish::Gate { up } => [target.matrix, up],
            _ => [target.matrix; 2],
        });
        let mut quantised = matrices.map(|matrix| weights.entry(matrix).kind.is_quantised());
        let rows =
            Rows { isa: weights.isa, order: &self.order, panels: &self.panels, width, vector };
        if quantised.clone().any(|quantised| quantised) {
            rows.gather(pool, &mut self.rounded, Rounded::new);
        }
        if quantised.any(|quantised| !quantised) {
            rows.gather(pool, &mut self.floats, Line::clone);
        }
    }

    /// Sorts the results by expert, and cuts each expert's into panels of like size.
    fn arrange(&mut self, results: usize, expert: impl Fn(usize) -> usize) {
        self.order.clear();
        self.order.extend(0..results);
        self.order.sort_by_key(|&result| expert(result));
        self.panels.clear();
        let mut start = 0;
        for run in self.order.chunk_by(|&a, &b| expert(a) == expert(b)) {
            for panel in run.chunks(run.len().div_ceil(run.len().div_ceil(PANEL))) {
                self.panels
                    .push(Panel { rows: start..start + panel.len(), expert: expert(run[0]) });
                start += panel.len();
            }
        }
    }

    /// Runs the `targets` that were loaded, each into its own of `outs`.
    pub fn multiply(
        &self,
        pool: &mut Pool,
        weights: &PackedWeights,
        targets: &[Target],
        outs: Vec<&mut [f32]>,
    ) {
        let outs: Vec<_> = outs.into_iter().map(Parts::new).collect();
        let height = |target: &Target| weights.entry(target.matrix).rows;
        let strips: usize = targets.iter().map(|target| height(target).div_ceil(STRIP)).sum();
        pool.ranges(self.panels.len() * strips, |tasks| {
            let mut room = Sums([[[0.0; STRIP]; PANEL]; 2]);
            for task in tasks {
                let (panel, mut strip, mut which) = (&self.panels[task / strips], task % strips, 0);
                while strip * STRIP >= height(&targets[which]) {
                    strip -= height(&targets[which]).div_ceil(STRIP);
                    which += 1;
                }
                let (target, height) = (&targets[which], height(&targets[which]));
                let [sums, ups] = room.0.each_mut().map(|sums| &mut sums[..panel.rows.len()]);
                self.sum(weights, target.matrix, panel, strip, sums);
                if let Finish::Gate { up } = target.finish {
                    self.sum(weights, up, panel, strip, ups);
                }
                let (first, count) = (strip * STRIP, STRIP.min(height - strip * STRIP));
                weights.isa.vectorise(
                    #[inline(always)]
                    || {
                        for (row, &result) in self.order[panel.rows.clone()].iter().enumerate() {
                            // SAFETY: this task alone has these columns of this panel's results.
                            let out = unsafe { outs[which].take(result * height + first, count) };
                            target.finish(first, &mut sums[row], &ups[row], out);
                        }
                    },
                );
            }
        });
    }

    fn sum(
        &self,
        weights: &PackedWeights,
        matrix: usize,
        panel: &Panel,
        strip: usize,
        sums: &mut [Line],
    ) {
        let (kind, strip) = weights.strip(matrix + panel.expert, strip);
        sums.fill([0.0; STRIP]);
        let first = panel.rows.start * (self.width / BLOCK);
        if kind.is_quantised() {
            let inputs = &self.rounded[first..];
            with_simd!(weights.isa, simd => integer::multiply(simd, kind, strip, inputs, sums));
        } else {
            let (depth, inputs) = (0..self.width, &self.floats[first..]);
            let next = &strip[strip.len()..];
            let product = float::Product { strip, next, depth, inputs, height: sums.len(), sums };
            with_simd!(weights.isa, simd => product.run(simd, kind));
        }
    }
}

/// The vectors that [`Operands`] are made from.
struct Rows<'a, F> {
    isa: Isa,
    order: &'a [usize],
    panels: &'a [Panel],
    width: usize,
    /// The input of each result.
    vector: F,
}

impl<'a, F: Fn(usize) -> &'a [f32] + Sync> Rows<'a, F> {
    /// Fills `buffer` with each block, converted, as `[panel][block][row]`.
    fn gather<T: Clone + Default + Send>(
        &self,
        pool: &mut Pool,
        buffer: &mut Vec<T>,
        convert: impl Fn(&Line) -> T + Sync,
    ) {
        /// A task's blocks of each row: 1 KiB of floats.
        const RUN: usize = 8;
        let (blocks, rows) = (self.width / BLOCK, self.order.len());
        let runs = blocks.div_ceil(RUN);
        let buffer = Parts::new(at_least(buffer, rows * blocks));
        pool.ranges_over(rows * self.width, self.panels.len() * runs, |tasks| {
            for task in tasks {
                let (panel, first) = (&self.panels[task / runs].rows, task % runs * RUN);
                let (count, height) = (RUN.min(blocks - first), panel.len());
                let start = panel.start * blocks + first * height;
                // SAFETY: panels do not overlap, and neither do the runs of blocks in one.
                let out = unsafe { buffer.take(start, count * height) };
                for (row, &result) in self.order[panel.clone()].iter().enumerate() {
                    let values = &(self.vector)(result).as_chunks().0[first..first + count];
                    self.isa.vectorise(
                        #[inline(always)]
                        || {
                            for (block, values) in values.iter().enumerate() {
                                out[block * height + row] = convert(values);
                            }
                        },
                    );
                }
            }
        });
    }
}

/// Room for a task's sums, where no vector straddles two cache lines.
#[repr(align(64))]
struct Sums([[Line; PANEL]; 2]);

impl Target<'_> {
    /// `sums` are one row's, from column `first`.
    #[inline(always)]
    fn finish(&self, first: usize, sums: &mut Line, ups: &Line, out: &mut [f32]) {
        if let Some(bias) = self.bias {
            sums.iter_mut().zip(&bias[first..]).for_each(|(sum, bias)| *sum += bias);
        }
        match self.finish {
            Finish::Store => {}
            Finish::Add => sums.iter_mut().zip(&*out).for_each(|(sum, old)| *sum += old),
            Finish::Gate { .. } => {
                for (gate, up) in sums.iter_mut().zip(ups) {
                    *gate = *gate / (1.0 + exp(-*gate)) * up;
                }
            }
        }
        out.copy_from_slice(&sums[..out.len()]);
    }
}
