//! The paged KV cache, in f16.
//!
//! A page holds, for each layer and KV head, its keys and then its values. Both are cut into strips
//! 32 wide, in the order that attention reads them, so that it never sums across a vector's lanes:
//!
//! ```text
//! keys    [position / 32][element][position % 32]
//! values  [element / 32][position][element % 32]
//! ```

use std::io;

use half::f16;
use half::slice::HalfFloatSliceExt;
use memmap2::MmapMut;

use crate::{Heads, mapping};

/// The positions in a page.
pub const PAGE: usize = 64;

pub(crate) const STRIP: usize = 32;

pub struct KvCache {
    memory: MmapMut,
    layers: usize,
    heads: Heads,
}

impl KvCache {
    /// Reserves `pages`. Each takes memory only once it is written.
    pub fn new(pages: usize, layers: usize, heads: Heads) -> io::Result<Self> {
        let bytes = (pages * layers).max(1) * heads.kv * 2 * PAGE * heads.dim * size_of::<f16>();
        Ok(Self { memory: mapping::zeroed(bytes)?, layers, heads })
    }

    pub fn heads(&self) -> Heads {
        self.heads
    }

    /// Fills every page with NaN, which shows up any read of a position that was not written.
    pub fn poison(&mut self) {
        self.memory.fill(0xff);
    }

    /// Stores one row's K and V, for all KV heads.
    pub fn write(&mut self, layer: usize, pages: &[usize], position: usize, k: &[f32], v: &[f32]) {
        let dim = self.heads.dim;
        for (head, (k, v)) in k.chunks_exact(dim).zip(v.chunks_exact(dim)).enumerate() {
            let start = self.start(pages[position / PAGE], layer, head);
            let (keys, values) = self.all_mut()[start..].split_at_mut(PAGE * dim);
            for element in 0..dim {
                keys[key_index(dim, position % PAGE, element)] = f16::from_f32(k[element]);
                values[value_index(position % PAGE, element)] = f16::from_f32(v[element]);
            }
        }
    }

    /// The keys and the values of a sequence's first `length` positions, one after another.
    pub fn read(&self, layer: usize, head: usize, pages: &[usize], length: usize) -> [Vec<f32>; 2] {
        let dim = self.heads.dim;
        let (mut k, mut v) = (Vec::with_capacity(length * dim), Vec::with_capacity(length * dim));
        for (&page, first) in pages.iter().zip((0..length).step_by(PAGE)) {
            let [keys, values] = self.page(page, layer, head).map(|stored| stored.to_f32_vec());
            for position in 0..PAGE.min(length - first) {
                k.extend((0..dim).map(|element| keys[key_index(dim, position, element)]));
                v.extend((0..dim).map(|element| values[value_index(position, element)]));
            }
        }
        [k, v]
    }

    /// One head's keys and values in one page.
    pub(crate) fn page(&self, page: usize, layer: usize, head: usize) -> [&[f16]; 2] {
        let size = PAGE * self.heads.dim;
        let all = bytemuck::cast_slice::<u8, u16>(&self.memory);
        let both = half::slice::HalfBitsSliceExt::reinterpret_cast(all);
        let both = &both[self.start(page, layer, head)..];
        [&both[..size], &both[size..2 * size]]
    }

    fn all_mut(&mut self) -> &mut [f16] {
        let all = bytemuck::cast_slice_mut::<u8, u16>(&mut self.memory);
        half::slice::HalfBitsSliceExt::reinterpret_cast_mut(all)
    }

    fn start(&self, page: usize, layer: usize, head: usize) -> usize {
        ((page * self.layers + layer) * self.heads.kv + head) * 2 * PAGE * self.heads.dim
    }
}

#[inline(always)]
fn key_index(dim: usize, position: usize, element: usize) -> usize {
    (position / STRIP * dim + element) * STRIP + position % STRIP
}

#[inline(always)]
fn value_index(position: usize, element: usize) -> usize {
    (element / STRIP * PAGE + position) * STRIP + element % STRIP
}
