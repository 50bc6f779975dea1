//! A strip of unquantised numbers times rows of `f32`: the core of the products with F32, F16 and
//! BF16 weights, and of both products in attention.
//!
//! Up to six rows' sums stay in registers while the strip streams by. Each sum takes its terms in
//! order, one multiply-add each, so it is the same however rows are grouped, and may be continued.

use std::ops::Range;

use lazaret_formats::WeightType::{self, BF16, F16, F32};

use crate::simd::{AHEAD, CACHE_LINE, Simd, prefetch};
use crate::{Line, STRIP};

const MOST_ROWS: usize = 6;
const MOST_VECTORS: usize = 8;

/// `sums[r][c] += inputs[r][k] * strip[k][c]` for each `k` of `depth`.
pub(crate) struct Product<'a> {
    pub strip: &'a [u8],
    /// Begins where the strip that will be read after this one does.
    pub next: &'a [u8],
    pub depth: Range<usize>,
    /// Element `k` of row `r` is `inputs[k / 32 * height + r][k % 32]`, so that the rows of a group
    /// are at fixed distances and share one pointer.
    pub inputs: &'a [Line],
    pub height: usize,
    pub sums: &'a mut [Line],
}

/// Only the first pass over a strip reads memory, which would then idle through the others. So all
/// passes ask for what is to come, each at its share of the pace.
struct Lookahead {
    /// From the start of the strip, and on into the next.
    offset: usize,
    /// The bytes to ask for with each `k`.
    pace: usize,
}

/// How many vectors of columns one pass takes beside `rows`: a power of two whose sums, weights and
/// one input fit in the registers.
const fn vectors<S: Simd>(rows: usize) -> usize {
    let (fitting, all) = (1 << ((S::REGISTERS - 1) / (rows + 1)).ilog2(), STRIP / S::LANES);
    if fitting < all { fitting } else { all }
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
        let (rows, bytes) = (self.sums.len(), self.strip.len());
        let groups = rows.div_ceil(MOST_ROWS);
        let passes = groups * STRIP / (vectors::<S>(rows.div_ceil(groups)) * S::LANES);
        let pace = const { STRIP * WeightType::ALL[KIND].group_bytes() }.div_ceil(passes);
        let ahead = &mut Lookahead { offset: bytes - bytes / passes + AHEAD, pace };

        let mut first = 0;
        // Groups of like size: a last one of a single row would leave the multipliers waiting.
        for groups_left in (1..=groups).rev() {
            let own = (rows - first).div_ceil(groups_left);
            match own {
                1 => self.group::<S, KIND, 1>(simd, first, ahead),
                2 => self.group::<S, KIND, 2>(simd, first, ahead),
                3 => self.group::<S, KIND, 3>(simd, first, ahead),
                4 => self.group::<S, KIND, 4>(simd, first, ahead),
                5 => self.group::<S, KIND, 5>(simd, first, ahead),
                _ => self.group::<S, KIND, MOST_ROWS>(simd, first, ahead),
            }
            first += own;
        }
    }

    fn group<S: Simd, const KIND: usize, const ROWS: usize>(
        &mut self,
        simd: S,
        first_row: usize,
        ahead: &mut Lookahead,
    ) {
        simd.vectorise(
            #[inline(always)]
            || {
                for first_column in (0..STRIP).step_by(const { vectors::<S>(ROWS) * S::LANES }) {
                    self.pass::<S, KIND, ROWS>(simd, first_row, first_column, ahead);
                }
            },
        );
    }

    #[inline(always)]
    fn pass<S: Simd, const KIND: usize, const ROWS: usize>(
        &mut self,
        simd: S,
        first_row: usize,
        first_column: usize,
        ahead: &mut Lookahead,
    ) {
        let (kind, vectors) = const { (WeightType::ALL[KIND], vectors::<S>(ROWS)) };
        let size = const { WeightType::ALL[KIND].group_bytes() };
        // It is no more than this already. Saying so spares a bounds check at each use.
        let first_column = first_column.min(STRIP - vectors * S::LANES);
        let column = |vector| first_column + vector * S::LANES;
        let stored = &mut self.sums[first_row..][..ROWS];
        let mut sums = [[simd.splat(0.0); MOST_VECTORS]; ROWS];
        for row in 0..ROWS {
            for vector in 0..vectors {
                sums[row][vector] = simd.load(&stored[row][column(vector)..]);
            }
        }
        for block in self.depth.start / STRIP..self.depth.end.div_ceil(STRIP) {
            let inputs = &self.inputs[block * self.height + first_row..][..ROWS];
            let lines = &self.strip[block * STRIP * STRIP * size..][..STRIP * STRIP * size];
            let (coming, offset) = match ahead.offset.checked_sub(self.strip.len()) {
                Some(past_the_end) => (self.next, past_the_end),
                None => (self.strip, ahead.offset),
            };
            let pace = ahead.pace;
            ahead.offset += STRIP * pace;

            let start = self.depth.start.saturating_sub(block * STRIP);
            for k in start..STRIP.min(self.depth.end - block * STRIP) {
                for part in 0..STRIP * size / CACHE_LINE {
                    prefetch(coming, offset + k * pace + part * CACHE_LINE);
                }
                let mut weights = [simd.splat(0.0); MOST_VECTORS];
                for vector in 0..vectors {
                    let from = &lines[k * STRIP * size..][..STRIP * size][column(vector) * size..];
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
        }
        for row in 0..ROWS {
            for vector in 0..vectors {
                simd.store(sums[row][vector], &mut stored[row][column(vector)..]);
            }
        }
    }
}
