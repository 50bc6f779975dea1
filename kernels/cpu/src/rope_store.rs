//! The Q and K norms, both rotations and the write to the cache, in one pass over each head. It does
//! the plain kernels' arithmetic, to the bit.

#![allow(unsafe_code, reason = "threads write their own heads of shared rows and pages")]

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::pool::Parts;
use crate::{Isa, KvCache, PAGE, Pool, Segment, cache, plain};

pub struct RopeStore<'a> {
    pub isa: Isa,
    pub layer: usize,
    pub batch: &'a [Segment],
    /// The weight and epsilon of the Q and K norms.
    pub norms: [Option<(&'a [f32], f32)>; 2],
    /// [`plain::turns`] for each row, which has so many `pairs`.
    pub turns: &'a [[f32; 2]],
    pub pairs: usize,
    pub halves: bool,
    pub k: &'a [f32],
    pub v: &'a [f32],
}

impl RopeStore<'_> {
    pub fn run(&self, pool: &mut Pool, cache: &mut KvCache, q: &mut [f32]) {
        let (shape, floats) = (cache.shape(), q.len());
        let (heads, dim) = (shape.heads, shape.heads.dim);
        let (q, pages) = (Parts::new(q), Parts::new(cache.all_mut()));
        // Tasks are heads and not rows, because 32 rows' keys share each cache line.
        pool.ranges_over(floats, heads.kv, |own| {
            let (mut k, mut halved) = (vec![0.0; dim], vec![f16::ZERO; 2 * dim]);
            for head in own {
                for (row, (own_pages, position)) in Segment::places(self.batch).enumerate() {
                    let (start, group) = ((row * heads.kv + head) * dim, heads.group());
                    // SAFETY: only this task has the query heads of this KV head.
                    let q = unsafe { q.take(start * group, dim * group) };
                    k.copy_from_slice(&self.k[start..][..dim]);
                    self.turn(row, q, &mut k);

                    let (key, value) = halved.split_at_mut(dim);
                    key.convert_from_f32_slice(&k);
                    value.convert_from_f32_slice(&self.v[start..][..dim]);
                    let place = shape.place(own_pages[position / PAGE], self.layer, head);
                    // SAFETY: only this task has this KV head's part of any page.
                    let page = unsafe { pages.take(place.start, place.len()) };
                    cache::put(page, position % PAGE, key, value);
                }
            }
        });
    }

    fn turn(&self, row: usize, q: &mut [f32], k: &mut [f32]) {
        let dim = k.len();
        let turns = &self.turns[row * self.pairs..][..self.pairs];
        self.isa.vectorise(
            #[inline(always)]
            || {
                for (heads, norm) in [q, k].into_iter().zip(self.norms) {
                    for head in heads.chunks_exact_mut(dim) {
                        if let Some((weight, epsilon)) = norm {
                            plain::norm(head, weight, epsilon);
                        }
                        plain::rope(head, turns, self.halves);
                    }
                }
            },
        );
    }
}
