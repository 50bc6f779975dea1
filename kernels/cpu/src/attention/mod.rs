//! The tuned attention: the query heads of a group, and of neighbouring rows, share each read of
//! the cache.
//!
//! A query's arithmetic depends only on its position: pages and splits begin at multiples of their
//! length, and splits are merged from first to last, whether one thread ran them or several.

#![allow(unsafe_code, reason = "threads write their own heads of shared rows")]

mod partial;

use std::ops::Range;

use partial::Partial;

use crate::pool::Parts;
use crate::simd::with_simd;
use crate::{Isa, KvCache, Line, PAGE, Pool, STRIP, Segment};

/// The positions in one split of [`Sharing::Splits`]. It decides how sums round.
pub const SPLIT: usize = 256;

/// The queries that a tile aims at: enough to hide the cost of reading a page.
const TILE_QUERIES: usize = 48;

/// How the work is cut up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// A task is one KV head of one row.
    Heads,
    /// A task is one KV head of several rows of a sequence.
    Rows,
    /// The same, but the cache is cut into splits, which are tasks themselves when rows are few.
    Splits,
}

/// One KV head's queries, in consecutive rows of one sequence.
struct Tile<'a> {
    pages: &'a [usize],
    head: usize,
    positions: Range<usize>,
    /// Where its first row is in the batch.
    row: usize,
}

pub struct Attention<'a> {
    pub isa: Isa,
    pub sharing: Sharing,
    pub cache: &'a KvCache,
    pub layer: usize,
    pub batch: &'a [Segment],
    pub q: &'a [f32],
}

impl Attention<'_> {
    pub fn run(&self, pool: &mut Pool, out: &mut [f32]) {
        let (tiles, out) = (self.tiles(), Parts::new(out));
        let finish = |tile: &Tile, partial: &Partial| {
            let dim = self.cache.heads().dim;
            for (query, start) in self.starts(tile).enumerate() {
                // SAFETY: each head of each row is in one tile, and each tile is finished once.
                partial.finish(query, unsafe { out.take(start, dim) });
            }
        };
        let splits: usize = tiles.iter().map(|tile| self.splits(tile).count()).sum();
        if splits == tiles.len() || tiles.len() >= 8 * (pool.threads() - 1) {
            return pool.ranges(tiles.len(), |indices| {
                for tile in &tiles[indices] {
                    let queries = self.queries(tile);
                    let partials =
                        self.splits(tile).map(|pages| self.attend(tile, &queries, pages));
                    finish(tile, &merged(partials));
                }
            });
        }
        let mut tasks = Vec::with_capacity(splits);
        for tile in &tiles {
            tasks.extend(self.splits(tile).map(|pages| (tile, pages, Partial::default())));
        }
        pool.chunks(&mut tasks, 1, |_, task| {
            let (tile, pages, partial) = &mut task[0];
            *partial = self.attend(tile, &self.queries(tile), pages.clone());
        });
        let mut partials = tasks.into_iter().map(|(_, _, partial)| partial);
        for tile in &tiles {
            finish(tile, &merged(partials.by_ref().take(self.splits(tile).count())));
        }
    }

    /// Head by head, so that a thread's run of tiles reads the same keys and values.
    fn tiles(&self) -> Vec<Tile<'_>> {
        let heads = self.cache.heads();
        let height = match self.sharing {
            Sharing::Heads => 1,
            Sharing::Rows | Sharing::Splits => (TILE_QUERIES / heads.group()).max(1),
        };
        let (mut tiles, mut first_row) = (Vec::new(), 0);
        for &Segment { start, rows, ref pages } in self.batch {
            for head in 0..heads.kv {
                // The longest first: the last tasks are the ones that other threads wait for.
                tiles.extend((0..rows).step_by(height).rev().map(|row| Tile {
                    pages,
                    head,
                    positions: start + row..start + rows.min(row + height),
                    row: first_row + row,
                }));
            }
            first_row += rows;
        }
        tiles
    }

    /// The runs of pages that are summed apart.
    fn splits(&self, tile: &Tile) -> impl Iterator<Item = Range<usize>> + use<> {
        let pages = tile.positions.end.div_ceil(PAGE);
        let length = if self.sharing == Sharing::Splits { SPLIT / PAGE } else { pages };
        (0..pages).step_by(length).map(move |first| first..pages.min(first + length))
    }

    /// Where each of the tile's queries begins, in `q` and in the result.
    fn starts(&self, tile: &Tile) -> impl Iterator<Item = usize> + use<> {
        let heads = self.cache.heads();
        let own = tile.head * heads.group()..(tile.head + 1) * heads.group();
        (tile.row..tile.row + tile.positions.len()).flat_map(move |row| {
            own.clone().map(move |head| (row * heads.query + head) * heads.dim)
        })
    }

    /// The tile's queries, scaled, as `[element / 32][query]`.
    fn queries(&self, tile: &Tile) -> Vec<Line> {
        let heads = self.cache.heads();
        let (scale, count) =
            (1.0 / (heads.dim as f32).sqrt(), tile.positions.len() * heads.group());
        let mut queries = vec![[0.0; STRIP]; heads.dim / STRIP * count];
        for (query, start) in self.starts(tile).enumerate() {
            for (strip, line) in self.q[start..][..heads.dim].chunks_exact(STRIP).enumerate() {
                let scaled = &mut queries[strip * count + query];
                scaled.iter_mut().zip(line).for_each(|(scaled, x)| *scaled = x * scale);
            }
        }
        queries
    }

    fn attend(&self, tile: &Tile, queries: &[Line], pages: Range<usize>) -> Partial {
        let layer = (self.cache, self.layer);
        with_simd!(self.isa, simd => partial::attend(simd, layer, tile, queries, pages))
    }
}

fn merged(mut partials: impl Iterator<Item = Partial>) -> Partial {
    let mut all = partials.next().unwrap_or_default();
    partials.for_each(|later| all.merge(&later));
    all
}
