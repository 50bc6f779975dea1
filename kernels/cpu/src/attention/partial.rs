//! Attention of some queries over some pages, by a softmax that is rescaled after each page.

use std::ops::Range;

use lazaret_formats::WeightType::F16;

use super::Tile;
use crate::float::Product;
use crate::simd::{AHEAD, CACHE_LINE, Simd, prefetch};
use crate::{KvCache, PAGE, STRIP, exp};

/// The bytes of one element of 32 keys, or of 32 elements of one value.
const LINE: usize = STRIP * 2;

/// For each query: its largest score, the sum of `exp(score - best)`, and the values so weighted.
#[derive(Clone, Default)]
pub(super) struct Partial {
    best: Vec<f32>,
    total: Vec<f32>,
    sums: Vec<f32>,
}

impl Partial {
    /// Adds later pages. A query that saw none of them is left as it is, to the bit.
    pub fn merge(&mut self, later: &Self) {
        let dim = self.sums.len() / self.best.len();
        for query in (0..self.best.len()).filter(|&query| later.total[query] != 0.0) {
            let best = self.best[query].max(later.best[query]);
            let (own, other) = (exp(self.best[query] - best), exp(later.best[query] - best));
            self.best[query] = best;
            self.total[query] = self.total[query] * own + later.total[query] * other;
            for (sum, later) in
                self.sums[query * dim..][..dim].iter_mut().zip(&later.sums[query * dim..])
            {
                *sum = *sum * own + later * other;
            }
        }
    }

    /// The result for `query`.
    pub fn finish(&self, query: usize, out: &mut [f32]) {
        let (share, sums) = (1.0 / self.total[query], &self.sums[query * out.len()..]);
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum * share);
    }
}

/// Attends to `pages` of the tile's sequence. `queries` are scaled, and in order of position.
pub(super) fn attend<S: Simd>(
    simd: S,
    (cache, layer): (&KvCache, usize),
    tile: &Tile,
    queries: &[f32],
    pages: Range<usize>,
) -> Partial {
    let (dim, group) = (cache.heads().dim, cache.heads().group());
    let count = tile.positions.len() * group;
    let mut partial = Partial {
        best: vec![f32::NEG_INFINITY; count],
        total: vec![0.0; count],
        sums: vec![0.0; count * dim],
    };
    let mut scores = vec![[0.0; PAGE]; count];
    let page = |index: usize| cache.page(tile.pages[index], layer, tile.head);
    for index in pages.clone() {
        let [keys, values] = page(index).map(bytemuck::cast_slice::<u16, u8>);
        // How much of this page each row sees. Those that end before it take no part.
        let seen = |row: usize| PAGE.min(tile.positions.start + row + 1 - index * PAGE);
        let rows = (index * PAGE).saturating_sub(tile.positions.start)..tile.positions.len();
        let first = rows.start * group;

        scores[first..].fill([0.0; PAGE]);
        let strips = keys.chunks(dim * LINE).take(seen(rows.end - 1).div_ceil(STRIP));
        for (column, strip) in (0..PAGE).step_by(STRIP).zip(strips) {
            let sums = (&mut scores[first..].as_flattened_mut()[column..], PAGE);
            Product { strip, rows: count - first, inputs: (&queries[first * dim..], dim), sums }
                .run(simd, F16);
        }
        if index + 1 < pages.end {
            let next = bytemuck::cast_slice(page(index + 1)[0]);
            (0..AHEAD).step_by(CACHE_LINE).for_each(|offset| prefetch(next, offset));
        }
        simd.vectorise(
            #[inline(always)]
            || {
                for row in rows.clone() {
                    for query in row * group..(row + 1) * group {
                        scores[query][seen(row)..].fill(f32::NEG_INFINITY);
                        partial.weigh(query, dim, &mut scores[query]);
                    }
                }
            },
        );

        // No row reads a value past its own position, even with a weight of zero: 0 × NaN is NaN.
        let mut add_values = |rows: Range<usize>, positions: Range<usize>| {
            for (column, strip) in (0..dim).step_by(STRIP).zip(values.chunks(PAGE * LINE)) {
                let first = rows.start * group;
                Product {
                    strip: &strip[positions.start * LINE..positions.end * LINE],
                    rows: rows.len() * group,
                    inputs: (&scores[first..].as_flattened()[positions.start..], PAGE),
                    sums: (&mut partial.sums[first * dim + column..], dim),
                }
                .run(simd, F16);
            }
        };
        let shared = seen(rows.start);
        add_values(rows.clone(), 0..shared);
        for row in rows.filter(|&row| seen(row) > shared) {
            add_values(row..row + 1, shared..seen(row));
        }
    }
    partial
}

impl Partial {
    /// Turns a page's scores into weights, and rescales what came before to match them.
    #[inline(always)]
    fn weigh(&mut self, query: usize, dim: usize, scores: &mut [f32; PAGE]) {
        let best = fold(scores, |a, b| if b > a { b } else { a });
        if best > self.best[query] {
            let scale = exp(self.best[query] - best);
            self.best[query] = best;
            self.total[query] *= scale;
            self.sums[query * dim..][..dim].iter_mut().for_each(|sum| *sum *= scale);
        }
        let best = self.best[query];
        for score in &mut *scores {
            *score = exp(*score - best);
        }
        self.total[query] += fold(scores, |a, b| a + b);
    }
}

/// Joins a page's numbers in a fixed tree, whose first levels are whole vectors.
#[inline(always)]
fn fold(numbers: &[f32; PAGE], join: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [0.0; 16];
    for (lane, out) in lanes.iter_mut().enumerate() {
        let [a, b, c, d] = [0, 16, 32, 48].map(|start| numbers[start + lane]);
        *out = join(join(a, b), join(c, d));
    }
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] = join(lanes[lane], lanes[lane + width]);
        }
    }
    lanes[0]
}
