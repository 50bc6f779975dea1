//! Where everything lies in the device's memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use lazaret_backend::{Fault, Limits, PAGE_TOKENS};
use lazaret_formats::BLOCK;
use lazaret_formats::tiles::{TILE_ROWS, TileLayout};
use lazaret_graph::{Graph, HISTORY, Op, TensorId, Value};

use crate::api::{Buffer, Device, Location};
use crate::lower::{HISTOGRAM_BINS, MAX_SPLITS, SAMPLE_CHUNK};

/// Allocations are gathered up to this size: drivers allow few, and large ones get large pages.
const ALLOCATION_BYTES: u64 = 1 << 30;
const ALIGNMENT: u64 = 256;

/// `flash_attention` reads its queries in whole tiles, so up to this many rows past the last.
const SPARE_ROWS: usize = 512;

/// A range of device addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Region {
    pub address: u64,
    pub bytes: u64,
}

/// The forms that an activation can be held in. See `emit.glsl` and `residual.glsl`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Activation {
    pub floats: Region,
    pub halves: Region,
    pub packed: Region,
    pub squares: Region,
}

#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub tensors: Vec<Region>,
    pub frequencies: Region,
    /// Each layer's keys and values.
    pub cache: Vec<[Region; 2]>,
    /// Each layer's history, page after page, if the model has one.
    pub history: Vec<Region>,
    pub values: Vec<Activation>,
    /// The rows of the residual that go through the head.
    pub gathered: Region,
    pub split_sums: Region,
    pub split_totals: Region,
    pub choices: Region,
    pub order: Region,
    pub groups: Region,
    pub drawn: Region,
    pub adjusted: Region,
    pub summaries: Region,
    pub histograms: Region,
    pub chunk_shares: Region,
}

/// A value's width in memory: kernels write whole blocks.
pub(crate) fn padded(width: usize) -> usize {
    width.next_multiple_of(BLOCK)
}

/// How a tensor is tiled, or `None` for a norm or a bias, which is kept as plain floats.
pub(crate) fn tiling(graph: &Graph, id: TensorId) -> Option<TileLayout> {
    let is_matrix = |op: &Op| {
        matches!(op, Op::Embed(_) | Op::MatMul(_) | Op::ExpertMatMul(_)) && op.weight() == Some(id)
    };
    let tensor = graph.tensor(id);
    graph
        .body
        .iter()
        .chain(&graph.head)
        .any(is_matrix)
        .then(|| TileLayout::new(tensor.kind, tensor.cols))
}

impl Placement {
    /// The size of every region, in the order in which [`Self::new`] asks for them.
    pub(crate) fn sizes(graph: &Graph, limits: &Limits) -> Vec<u64> {
        let mut sizes = Vec::new();
        Self::new(graph, limits, |bytes| {
            sizes.push(bytes);
            Region::default()
        });
        sizes
    }

    pub(crate) fn new(
        graph: &Graph,
        limits: &Limits,
        mut place: impl FnMut(u64) -> Region,
    ) -> Self {
        let mut take = |bytes: usize| place((bytes.max(1) as u64).next_multiple_of(ALIGNMENT));
        let tensors = (graph.tensors.iter().enumerate())
            .map(|(id, tensor)| match tiling(graph, TensorId(id)) {
                Some(layout) => {
                    take(tensor.matrices * tensor.rows.div_ceil(TILE_ROWS) * layout.bytes())
                }
                None => take(padded(tensor.rows * tensor.cols) * 4),
            })
            .collect();
        let shape = graph.attention;
        let frequencies = take(shape.head_dim / 2 * 8);
        let half_layer = limits.capacity.pages * PAGE_TOKENS * shape.kv_heads * shape.head_dim * 2;
        let cache = (0..shape.layers).map(|_| [take(half_layer), take(half_layer)]).collect();
        let layer_history = limits.capacity.pages * HISTORY * shape.history_width() * 4;
        let history = (0..shape.layers).filter(|_| shape.has_history).map(|_| take(layer_history));
        let history = history.collect();

        let rows = limits.prompt_rows.max(limits.generated_rows);
        let values = (0..graph.values.len()).map(Value).map(|value| {
            let in_body = graph.body.iter().any(|op| op.writes() == Some(value) || op.reads(value));
            let per_row = graph.vectors_per_row(value) * padded(graph.width(value));
            let count = per_row * if in_body { rows } else { limits.outputs };
            let is_operand = graph.body.iter().chain(&graph.head).any(|op| {
                matches!(op, Op::MatMul(_) | Op::ExpertMatMul(_) | Op::Attention(_))
                    && op.reads(value)
            });
            let operand = usize::from(is_operand);
            Activation {
                floats: take(count * 4),
                halves: take(operand * (count + SPARE_ROWS * per_row) * 2),
                packed: take(operand * count / BLOCK * 48),
                squares: take(operand * count / BLOCK * 4),
            }
        });
        let values = values.collect();

        let partials = limits.generated_rows * shape.heads * MAX_SPLITS;
        let pairs = rows * graph.experts_used;
        let chunks = limits.outputs * graph.vocab.div_ceil(SAMPLE_CHUNK);
        Self {
            tensors,
            frequencies,
            cache,
            history,
            values,
            gathered: take(limits.outputs * graph.width(graph.residual) * 4),
            split_sums: take(partials * shape.head_dim * 4),
            split_totals: take(partials * 8),
            choices: take(pairs * 8),
            order: take(pairs * 4),
            groups: take(pairs * 16),
            drawn: take(limits.slots * 4),
            adjusted: take(limits.outputs * padded(graph.vocab) * 4),
            summaries: take(chunks * 24),
            histograms: take(limits.outputs * 3 * HISTOGRAM_BINS * 8),
            chunk_shares: take(chunks * 4),
        }
    }

    /// Every byte from here on is written by steps, and none before it.
    pub(crate) fn first_scratch(&self) -> Region {
        self.cache[0][0]
    }
}

/// The buffers behind a placement.
pub(crate) struct Arena {
    buffers: Vec<Buffer>,
}

impl Arena {
    pub(crate) fn allocate(
        device: &Arc<Device>,
        graph: &Graph,
        limits: &Limits,
        host_weights: &BTreeSet<TensorId>,
    ) -> Result<(Self, Placement), Fault> {
        let mut totals: Vec<(u64, Location)> = Vec::new();
        let mut places = Vec::new();
        // The tensors come first, so their ids are their places in this list.
        for (index, bytes) in Placement::sizes(graph, limits).into_iter().enumerate() {
            let on_host = host_weights.contains(&TensorId(index));
            let location = if on_host { Location::AcrossTheBus } else { Location::Device };
            let takes_it =
                |&(total, at): &(u64, _)| at == location && total + bytes <= ALLOCATION_BYTES;
            if !totals.last().is_some_and(takes_it) {
                totals.push((0, location));
            }
            let last = totals.len() - 1;
            places.push((last, totals[last].0));
            totals[last].0 += bytes;
        }
        let buffers = totals.iter().map(|&(total, location)| Buffer::new(device, total, location));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let mut addresses = places.iter().map(|&(buffer, offset)| buffers[buffer].address + offset);
        let placement = Placement::new(graph, limits, |bytes| Region {
            address: addresses.next().unwrap_or(0),
            bytes,
        });
        Ok((Self { buffers }, placement))
    }

    fn index_of(&self, address: u64) -> usize {
        let holds =
            |buffer: &Buffer| (buffer.address..buffer.address + buffer.size).contains(&address);
        self.buffers.iter().position(holds).unwrap_or(0)
    }

    /// The buffer that holds `address`, and how far into it that is.
    pub(crate) fn locate(&self, address: u64) -> (&Buffer, u64) {
        let buffer = &self.buffers[self.index_of(address)];
        (buffer, address - buffer.address)
    }

    /// `first` and all that was placed after it, as buffers and the offsets at which that starts.
    pub(crate) fn onwards(&self, first: Region) -> impl Iterator<Item = (&Buffer, u64)> {
        let later = &self.buffers[self.index_of(first.address) + 1..];
        std::iter::once(self.locate(first.address)).chain(later.iter().map(|buffer| (buffer, 0)))
    }
}
