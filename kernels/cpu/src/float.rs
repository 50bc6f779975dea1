//! A strip of unquantised numbers times rows of `f32`: the core of the products with F32, F16 and
//! BF16 weights, and of both products in attention.
//!
//! Up to six rows' sums stay in registers while the strip streams by. Each sum takes its terms in
//! order, one multiply-add each, so it is the same however rows are grouped, and may be continued.

use lazaret_formats::WeightType::{self, BF16, F16, F32};

use crate::STRIP;
use crate::simd::{AHEAD, CACHE_LINE, Simd, prefetch};

const MOST_ROWS: usize = 6;

/// `sums[r][c] += inputs[r][k] * strip[k][c]` for every `k` of the strip.
pub(crate) struct Product<'a> {
    pub strip: &'a [u8],
    pub rows: usize,
    /// Rows of each begin every so many floats.
    pub inputs: (&'a [f32], usize),
    pub sums: (&'a mut [f32], usize),
}

impl Product<'_> {
    pub fn run<S: Simd>(self, simd: S, kind: WeightType) {
        match kind {
            F32 => self.in_groups::<S, { F32 as usize }>(simd),
            F16 => self.in_groups::<S, { F16 as usize }>(simd),
            BF16 => self.in_groups::<S, { BF16 as usize }>(simd),
            _ => unreachable!("{kind} is quantised"),
        }
    }

    fn in_groups<S: Simd, const KIND: usize>(mut self, simd: S) {
        let mut first = 0;
        // Groups of like size: a last one of a single row would leave the multipliers waiting.
        for groups_left in (1..=self.rows.div_ceil(MOST_ROWS)).rev() {
            let rows = (self.rows - first).div_ceil(groups_left);
            match rows {
                1 => self.group::<S, KIND, 1>(simd, first),
                2 => self.group::<S, KIND, 2>(simd, first),
                3 => self.group::<S, KIND, 3>(simd, first),
                4 => self.group::<S, KIND, 4>(simd, first),
                5 => self.group::<S, KIND, 5>(simd, first),
                _ => self.group::<S, KIND, MOST_ROWS>(simd, first),
            }
            first += rows;
        }
    }

    fn group<S: Simd, const KIND: usize, const ROWS: usize>(&mut self, simd: S, first: usize) {
        simd.vectorise(
            #[inline(always)]
            || {
                let vectors = const { vectors::<S>(ROWS) };
                for pass in 0..STRIP / (vectors * S::LANES) {
                    self.columns::<S, KIND, ROWS>(simd, first, pass * vectors * S::LANES);
                }
            },
        );
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds unroll into registers")]
    fn columns<S: Simd, const KIND: usize, const ROWS: usize>(
        &mut self,
        simd: S,
        first_row: usize,
        first_column: usize,
    ) {
        let (kind, vectors) = const { (WeightType::ALL[KIND], vectors::<S>(ROWS)) };
        let size = kind.group_bytes();
        let first_column = first_column.min(STRIP - vectors * S::LANES);
        let lines = self.strip.chunks_exact(STRIP * size);
        let depth = lines.len();
        let stride = self.sums.1;
        let place = |row, vector| (first_row + row) * stride + first_column + vector * S::LANES;

        let mut inputs: [&[f32]; ROWS] = [&[]; ROWS];
        let mut sums = [[simd.splat(0.0); MOST_VECTORS]; ROWS];
        for row in 0..ROWS {
            inputs[row] = &self.inputs.0[(first_row + row) * self.inputs.1..][..depth];
            for vector in 0..vectors {
                sums[row][vector] = simd.load(&self.sums.0[place(row, vector)..]);
            }
        }
        for (k, line) in (0..depth).zip(lines) {
            for part in 0..STRIP * size / CACHE_LINE {
                prefetch(line, AHEAD + part * CACHE_LINE);
            }
            let mut weights = [simd.splat(0.0); MOST_VECTORS];
            for vector in 0..vectors {
                let from = &line[(first_column + vector * S::LANES) * size..];
                weights[vector] = match kind {
                    F16 => simd.load_f16(from),
                    BF16 => simd.load_bf16(from),
                    _ => simd.as_floats(simd.load_words(from)),
                };
            }
            for row in 0..ROWS {
                let input = simd.splat(inputs[row][k]);
                for vector in 0..vectors {
                    sums[row][vector] = simd.mul_add(input, weights[vector], sums[row][vector]);
                }
            }
        }
        for row in 0..ROWS {
            for vector in 0..vectors {
                simd.store(sums[row][vector], &mut self.sums.0[place(row, vector)..]);
            }
        }
    }
}

const MOST_VECTORS: usize = 8;

/// How many vectors of columns one pass takes beside `rows`: a power of two that fits the registers.
const fn vectors<S: Simd>(rows: usize) -> usize {
    let (fitting, all) = (1 << (S::SUMS / rows).ilog2(), STRIP / S::LANES);
    if fitting < all { fitting } else { all }
}
