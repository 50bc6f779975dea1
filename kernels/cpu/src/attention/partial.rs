//! Attention of some queries over some pages, by a softmax that is rescaled after each page.

use std::array::from_fn;
use std::ops::Range;

use lazaret_formats::WeightType::F16;

use super::Tile;
use crate::float::Product;
use crate::simd::Simd;
use crate::{KvCache, Line, PAGE, STRIP, exp};

/// The bytes of one element of 32 keys, or of 32 elements of one value.
const LINE_BYTES: usize = STRIP * 2;

/// For each query: its largest score, and the values summed with weights of `exp(score - best)`.
#[derive(Default)]
pub(super) struct Partial {
    best: Vec<f32>,
    /// `[element / 32][query]`. One more strip at the end holds the weights' own sum, spread over its
    /// lanes until it is needed.
    sums: Vec<Line>,
}

/// Attends to `pages` of the tile's sequence.
pub(super) fn attend<S: Simd>(
    simd: S,
    (cache, layer): (&KvCache, usize),
    tile: &Tile,
    queries: &[Line],
    pages: Range<usize>,
) -> Partial {
    let (dim, group) = (cache.heads().dim, cache.heads().group());
    let height = tile.positions.len() * group;
    let mut partial = Partial {
        best: vec![f32::NEG_INFINITY; height],
        sums: vec![[0.0; STRIP]; queries.len() + height],
    };
    // `[position / 32][query]`.
    let mut scores = vec![[0.0; STRIP]; PAGE / STRIP * height];
    let page = |index: usize| {
        cache.page(tile.pages[index], layer, tile.head).map(bytemuck::cast_slice::<u16, u8>)
    };
    for index in pages.clone() {
        let [keys, values] = page(index);
        let [next_keys, _] = page((index + 1).min(pages.end - 1));
        // How much of this page each row sees. Those that end before it take no part.
        let seen = |row: usize| PAGE.min(tile.positions.start + row + 1 - index * PAGE);
        let rows = (index * PAGE).saturating_sub(tile.positions.start)..tile.positions.len();
        let first = rows.start * group;

        scores.fill([0.0; STRIP]);
        let strips = keys.chunks(dim * LINE_BYTES).take(seen(rows.end - 1).div_ceil(STRIP));
        for (strip, scores) in strips.zip(scores.chunks_mut(height)) {
            let (inputs, sums) = (&queries[first..], &mut scores[first..]);
            Product { strip, next: &strip[strip.len()..], depth: 0..dim, inputs, height, sums }
                .run(simd, F16);
        }
        let (early, late) = scores.split_at_mut(height);
        simd.vectorise(
            #[inline(always)]
            || {
                for row in rows.clone() {
                    for query in row * group..(row + 1) * group {
                        partial.weigh(query, seen(row), [&mut early[query], &mut late[query]]);
                    }
                }
            },
        );

        // No row reads a value past its own position, even with a weight of zero: 0 × NaN is NaN.
        let mut add_values = |rows: Range<usize>, depth: Range<usize>| {
            let own = rows.start * group..rows.end * group;
            let strips = values.chunks(PAGE * LINE_BYTES);
            let nexts = strips.clone().skip(1).chain([next_keys]);
            for ((strip, next), sums) in strips.zip(nexts).zip(partial.sums.chunks_mut(height)) {
                let (inputs, sums) = (&scores[own.start..], &mut sums[own.clone()]);
                Product { strip, next, depth: depth.clone(), inputs, height, sums }.run(simd, F16);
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
    /// Turns the first `seen` of a page's scores into weights, and rescales what came before.
    #[inline(always)]
    fn weigh(&mut self, query: usize, seen: usize, [early, late]: [&mut Line; 2]) {
        if seen < PAGE {
            early[seen.min(STRIP)..].fill(f32::NEG_INFINITY);
            late[seen.saturating_sub(STRIP)..].fill(f32::NEG_INFINITY);
        }
        let best = largest(early).max(largest(late));
        if best > self.best[query] {
            let scale = exp(self.best[query] - best);
            self.best[query] = best;
            for strip in (query..self.sums.len()).step_by(self.best.len()) {
                self.sums[strip].iter_mut().for_each(|sum| *sum *= scale);
            }
        }
        let (best, totals) = (self.best[query], self.totals(query));
        for scores in [early, late] {
            for score in &mut *scores {
                *score = exp(*score - best);
            }
            let sums = self.sums[totals];
            self.sums[totals] = from_fn(|lane| sums[lane] + scores[lane]);
        }
    }

    /// Adds later pages. A query that saw none of them is left as it is, to the bit.
    pub fn merge(&mut self, later: &Self) {
        let height = self.best.len();
        for query in (0..height).filter(|&query| later.sums[later.totals(query)] != [0.0; STRIP]) {
            let best = self.best[query].max(later.best[query]);
            let (own, other) = (exp(self.best[query] - best), exp(later.best[query] - best));
            self.best[query] = best;
            for strip in (query..self.sums.len()).step_by(height) {
                for (sum, later) in self.sums[strip].iter_mut().zip(&later.sums[strip]) {
                    *sum = *sum * own + later * other;
                }
            }
        }
    }

    /// The result for `query`.
    pub fn finish(&self, query: usize, out: &mut [f32]) {
        let share = 1.0 / self.sums[self.totals(query)].iter().sum::<f32>();
        let sums = self.sums[query..].iter().step_by(self.best.len());
        for (out, sums) in out.chunks_exact_mut(STRIP).zip(sums) {
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum * share);
        }
    }

    #[inline(always)]
    fn totals(&self, query: usize) -> usize {
        self.sums.len() - self.best.len() + query
    }
}

/// Through integers of the same order, because the compiler vectorises only their maximum.
#[inline(always)]
fn largest(scores: &Line) -> f32 {
    let flip = |bits: i32| bits ^ (bits >> 31 & i32::MAX);
    let mut top = i32::MIN;
    for score in scores {
        top = top.max(flip(score.to_bits() as i32));
    }
    f32::from_bits(flip(top) as u32)
}
