//! Takes pages of the cache off the device and puts them on, for a back end that shares a model.

use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::{Fault, LayerPage, PAGE_TOKENS, PageId};
use lazaret_graph::{AttentionShape, HISTORY};
use rayon::prelude::*;

use crate::api::{Buffer, CommandPool, Device, Location};
use crate::placement::{Arena, Placement};

const COPY_LIMIT: Duration = Duration::from_secs(30);

/// The values in a unit of the cache. See `cache.glsl`.
const UNIT: usize = 16;

pub(crate) struct Ferry {
    // First, so that it waits for the GPU before the buffer goes.
    pool: CommandPool,
    /// One page as the device lays it out: each layer's keys, values and history in turn.
    staging: Buffer,
    layout: Layout,
}

#[derive(Clone, Copy)]
struct Layout(AttentionShape);

impl Layout {
    /// The bytes of a layer's keys, values and history in one page.
    fn sizes(self) -> [usize; 3] {
        let half = self.0.kv_heads * PAGE_TOKENS * self.0.head_dim * 2;
        [half, half, HISTORY * self.0.history_width() * 4]
    }

    fn layer_bytes(self) -> usize {
        self.sizes().iter().sum()
    }

    /// Calls `visit` with each index of a [`LayerPage`], and those of its key and value here.
    fn each_element(self, mut visit: impl FnMut(usize, usize, usize)) {
        let dim = self.0.head_dim;
        for row in 0..self.0.kv_heads * PAGE_TOKENS {
            let (head, position) = (row / PAGE_TOKENS * PAGE_TOKENS * dim, row % PAGE_TOKENS);
            for element in 0..dim {
                let key = (element / UNIT * PAGE_TOKENS + position) * UNIT + element % UNIT;
                let value = (position / UNIT * dim + element) * UNIT + position % UNIT;
                visit(row * dim + element, head + key, head + value);
            }
        }
    }
}

impl Ferry {
    pub(crate) fn new(device: &Arc<Device>, shape: AttentionShape) -> Result<Self, Fault> {
        let layout = Layout(shape);
        let bytes = (shape.layers * layout.layer_bytes()) as u64;
        let staging = Buffer::new(device, bytes, Location::Host)?;
        Ok(Self { pool: CommandPool::new(device)?, staging, layout })
    }

    pub(crate) fn read(
        &mut self,
        cache: (&Arena, &Placement),
        page: PageId,
    ) -> Result<Vec<LayerPage>, Fault> {
        self.copy(cache, page, Location::Host)?;
        let (layout, [half, ..]) = (self.layout, self.layout.sizes());
        let unpack = |staged: &[u8]| {
            let (both, history) = staged.split_at(2 * half);
            let (own_keys, own_values) = bytemuck::cast_slice::<_, u16>(both).split_at(half / 2);
            let (mut keys, mut values) = (vec![0; half / 2], vec![0; half / 2]);
            layout.each_element(|index, key, value| {
                (keys[index], values[index]) = (own_keys[key], own_values[value]);
            });
            LayerPage { keys, values, history: bytemuck::cast_slice(history).to_vec() }
        };
        Ok(self.staging.bytes().par_chunks(layout.layer_bytes()).map(unpack).collect())
    }

    pub(crate) fn write(
        &mut self,
        cache: (&Arena, &Placement),
        page: PageId,
        layers: &[LayerPage],
    ) -> Result<(), Fault> {
        let (layout, [half, ..]) = (self.layout, self.layout.sizes());
        let staged = self.staging.bytes().par_chunks_mut(layout.layer_bytes());
        staged.zip(layers).for_each(|(staged, layer)| {
            let (both, history) = staged.split_at_mut(2 * half);
            let (keys, values) = bytemuck::cast_slice_mut::<_, u16>(both).split_at_mut(half / 2);
            layout.each_element(|index, key, value| {
                (keys[key], values[value]) = (layer.keys[index], layer.values[index]);
            });
            history.copy_from_slice(bytemuck::cast_slice(&layer.history));
        });
        self.copy(cache, page, Location::Device)
    }

    fn copy(
        &mut self,
        (arena, placement): (&Arena, &Placement),
        PageId(page): PageId,
        towards: Location,
    ) -> Result<(), Fault> {
        let parts = placement.cache.iter().enumerate().flat_map(|(layer, both)| {
            both.iter().chain(placement.history.get(layer)).zip(self.layout.sizes())
        });
        self.pool.clear();
        let commands = self.pool.record(|recorder| {
            recorder.transfer_barrier();
            let mut offset = 0;
            for (region, bytes) in parts {
                let (staged, bytes) = ((&self.staging, offset), bytes as u64);
                let own = arena.locate(region.address + u64::from(page) * bytes);
                match towards {
                    Location::Device => recorder.copy(staged, own, bytes),
                    _ => recorder.copy(own, staged, bytes),
                }
                offset += bytes;
            }
            recorder.transfer_barrier();
            recorder.host_barrier();
        })?;
        self.pool.submit(&[commands])?;
        self.pool.wait(COPY_LIMIT)
    }
}
