//! What each page of the cache keeps beside its keys and values, for a model whose attention looks
//! back: the Q, K and V products of the last two positions that were written in it.

use std::io;
use std::ops::Range;

use memmap2::MmapMut;

use crate::{PAGE, Segment, memory};

/// The positions that a page's history holds.
pub const HISTORY: usize = 2;

pub struct History {
    /// `[page][layer][position % HISTORY][channel]`.
    memory: MmapMut,
    layers: usize,
    channels: usize,
}

impl History {
    /// Reserves `pages`. Each takes memory only once it is written.
    pub fn new(pages: usize, layers: usize, channels: usize) -> io::Result<Self> {
        let memory = memory::zeroed(pages * layers * HISTORY * channels * size_of::<f32>())?;
        Ok(Self { memory, layers, channels })
    }

    /// Fills every page with NaN, which shows up any read of a position that was not written.
    pub fn poison(&mut self) {
        bytemuck::cast_slice_mut(&mut self.memory).fill(f32::NAN);
    }

    pub fn page(&self, page: usize, layer: usize) -> &[f32] {
        &bytemuck::cast_slice(&self.memory)[self.place(page, layer)]
    }

    pub fn page_mut(&mut self, page: usize, layer: usize) -> &mut [f32] {
        let place = self.place(page, layer);
        &mut bytemuck::cast_slice_mut(&mut self.memory)[place]
    }

    /// The channels of a position, which must be among the last two written in its page.
    pub(crate) fn at(&self, layer: usize, pages: &[usize], position: usize) -> &[f32] {
        let page = self.page(pages[position / PAGE], layer);
        &page[position % HISTORY * self.channels..][..self.channels]
    }

    /// Keeps the rows that end a segment or a page. `products` are Q, K and V for the whole batch.
    pub fn remember(&mut self, layer: usize, batch: &[Segment], products: [&[f32]; 3]) {
        let (rows, channels) = (batch.iter().map(|s| s.rows).sum::<usize>(), self.channels);
        let places = batch.iter().flat_map(|s| (s.start..s.start + s.rows).map(move |at| (s, at)));
        for (row, (segment, position)) in places.enumerate() {
            let end = (segment.start + segment.rows).min((position + 1).next_multiple_of(PAGE));
            if position + HISTORY >= end {
                let page = self.page_mut(segment.pages[position / PAGE], layer);
                let own = products.iter().flat_map(|all| {
                    let width = all.len() / rows;
                    &all[row * width..][..width]
                });
                let kept = &mut page[position % HISTORY * channels..][..channels];
                kept.iter_mut().zip(own).for_each(|(kept, own)| *kept = *own);
            }
        }
    }

    fn place(&self, page: usize, layer: usize) -> Range<usize> {
        let size = HISTORY * self.channels;
        let start = (page * self.layers + layer) * size;
        start..start + size
    }
}
