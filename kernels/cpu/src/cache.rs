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
use std::ops::Range;

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use memmap2::MmapMut;

use crate::{Heads, STRIP, memory};

/// The positions in a page.
pub const PAGE: usize = 64;

pub struct KvCache {
    memory: MmapMut,
    shape: Shape,
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    layers: usize,
    pub heads: Heads,
}

impl Shape {
    /// Where one head's keys and values of one page are.
    pub fn place(&self, page: usize, layer: usize, head: usize) -> Range<usize> {
        let size = 2 * PAGE * self.heads.dim;
        let start = ((page * self.layers + layer) * self.heads.kv + head) * size;
        start..start + size
    }
}

impl KvCache {
    /// Reserves `pages`. Each takes memory only once it is written.
    pub fn new(pages: usize, layers: usize, heads: Heads) -> io::Result<Self> {
        let shape = Shape { layers, heads };
        let bytes = shape.place(pages, 0, 0).start * size_of::<f16>();
        Ok(Self { memory: memory::zeroed(bytes)?, shape })
    }

    pub fn heads(&self) -> Heads {
        self.shape.heads
    }

    /// Fills every page with NaN, which shows up any read of a position that was not written.
    pub fn poison(&mut self) {
        self.all_mut().fill(f16::NAN.to_bits());
    }

    /// Stores one row's K and V, for all KV heads.
    pub fn write(&mut self, layer: usize, pages: &[usize], position: usize, k: &[f32], v: &[f32]) {
        let [k, v] = [k, v].map(|row| row.iter().copied().map(f16::from_f32).collect::<Vec<_>>());
        let dim = self.heads().dim;
        for (head, (k, v)) in k.chunks_exact(dim).zip(v.chunks_exact(dim)).enumerate() {
            let place = self.shape.place(pages[position / PAGE], layer, head);
            put(&mut self.all_mut()[place], position % PAGE, k, v);
        }
    }

    /// The keys and the values of a sequence's first `length` positions, one after another.
    pub fn read(&self, layer: usize, head: usize, pages: &[usize], length: usize) -> [Vec<f32>; 2] {
        let dim = self.heads().dim;
        let widen = |stored: &[u16]| stored.reinterpret_cast::<f16>().to_f32_vec();
        let (mut k, mut v) = (Vec::with_capacity(length * dim), Vec::with_capacity(length * dim));
        for (&page, first) in pages.iter().zip((0..length).step_by(PAGE)) {
            let [keys, values] = self.page(page, layer, head).map(widen);
            for position in 0..PAGE.min(length - first) {
                k.extend((0..dim).map(|element| keys[key_index(dim, position, element)]));
                v.extend((0..dim).map(|element| values[value_index(position, element)]));
            }
        }
        [k, v]
    }

    /// The bits of one layer's keys and values in a page, each as `[head][position][element]`.
    pub fn export(&self, page: usize, layer: usize) -> [Vec<u16>; 2] {
        let Heads { kv, dim, .. } = self.heads();
        let [mut k, mut v] = [(); 2].map(|()| Vec::with_capacity(kv * PAGE * dim));
        for [keys, values] in (0..kv).map(|head| self.page(page, layer, head)) {
            for position in 0..PAGE {
                k.extend((0..dim).map(|element| keys[key_index(dim, position, element)]));
                v.extend((0..dim).map(|element| values[value_index(position, element)]));
            }
        }
        [k, v]
    }

    /// The reverse of [`Self::export`].
    pub fn import(&mut self, page: usize, layer: usize, keys: &[u16], values: &[u16]) {
        let dim = self.heads().dim;
        let [k, v] = [keys, values].map(|bits| bits.reinterpret_cast::<f16>().chunks_exact(dim));
        for (row, (k, v)) in k.zip(v).enumerate() {
            let place = self.shape.place(page, layer, row / PAGE);
            put(&mut self.all_mut()[place], row % PAGE, k, v);
        }
    }

    /// The bits of one head's keys and values in one page.
    pub(crate) fn page(&self, page: usize, layer: usize, head: usize) -> [&[u16]; 2] {
        let both = &bytemuck::cast_slice(&self.memory)[self.shape.place(page, layer, head)];
        both.split_at(both.len() / 2).into()
    }

    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }

    pub(crate) fn all_mut(&mut self) -> &mut [u16] {
        bytemuck::cast_slice_mut(&mut self.memory)
    }
}

/// Stores a key and a value in one head's part of a page.
pub(crate) fn put(page: &mut [u16], position: usize, key: &[f16], value: &[f16]) {
    let (keys, values) = page.split_at_mut(page.len() / 2);
    for (element, (k, v)) in key.iter().zip(value).enumerate() {
        keys[key_index(key.len(), position, element)] = k.to_bits();
        values[value_index(position, element)] = v.to_bits();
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
