//! Repacks the weights and sends them to the device. One batch is repacked while the last is copied.

use std::f64::consts::TAU;
use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::Fault;
use lazaret_formats::tiles::{TILE_ROWS, TileLayout};
use lazaret_graph::{Graph, TensorId};
use rayon::prelude::*;

use crate::api::{Buffer, CommandPool, Device, Location};
use crate::placement::{Arena, Placement, padded, tiling};

const BATCH_BYTES: usize = 64 << 20;
const COPY_LIMIT: Duration = Duration::from_secs(60);

/// Something to put at a device address.
struct Piece<'a> {
    address: u64,
    content: Content<'a>,
}

enum Content<'a> {
    Tile(TileLayout, &'a [u8]),
    Bytes(Vec<u8>),
}

impl Piece<'_> {
    fn bytes(&self) -> usize {
        match &self.content {
            Content::Tile(layout, _) => layout.bytes(),
            Content::Bytes(bytes) => bytes.len(),
        }
    }
}

pub(crate) fn upload(
    device: &Arc<Device>,
    graph: &Graph,
    arena: &Arena,
    placement: &Placement,
) -> Result<(), Fault> {
    let pieces = pieces(graph, placement);
    let largest = pieces.iter().map(Piece::bytes).max().unwrap_or(0);
    let batch_bytes = pieces.iter().map(Piece::bytes).sum::<usize>().min(BATCH_BYTES).max(largest);
    let lane = || {
        Ok::<_, Fault>((
            CommandPool::new(device)?,
            Buffer::new(device, batch_bytes as u64, Location::Host)?,
        ))
    };
    let mut lanes = [lane()?, lane()?];

    let mut rest = pieces.as_slice();
    while !rest.is_empty() {
        lanes.swap(0, 1);
        let (pool, staging) = &mut lanes[0];
        pool.wait(COPY_LIMIT)?;
        pool.clear();

        let mut room = staging.bytes();
        let mut batch = Vec::new();
        for piece in rest {
            let Some(target) = room.split_off_mut(..piece.bytes()) else { break };
            batch.push((piece, target));
        }
        let sent;
        (sent, rest) = rest.split_at(batch.len());
        batch.into_par_iter().for_each(|(piece, target)| match &piece.content {
            Content::Tile(layout, rows) => layout.repack(rows, target),
            Content::Bytes(bytes) => target.copy_from_slice(bytes),
        });

        let commands = pool.record(|recorder| {
            let mut from = 0;
            let follows = |a: &Piece, b: &Piece| {
                a.address + a.bytes() as u64 == b.address && arena.locate(b.address).1 != 0
            };
            for run in sent.chunk_by(follows) {
                let size = run.iter().map(Piece::bytes).sum::<usize>() as u64;
                recorder.copy((staging, from), arena.locate(run[0].address), size);
                from += size;
            }
            recorder.transfer_barrier();
        })?;
        pool.submit(&[commands])?;
    }
    lanes.iter_mut().try_for_each(|(pool, _)| pool.wait(COPY_LIMIT))
}

fn pieces<'a>(graph: &'a Graph, placement: &Placement) -> Vec<Piece<'a>> {
    let mut pieces = Vec::new();
    for (id, (tensor, region)) in graph.tensors.iter().zip(&placement.tensors).enumerate() {
        if let Some(layout) = tiling(graph, TensorId(id)) {
            let matrices = (0..tensor.matrices).map(|index| tensor.matrix(index));
            let tiles = matrices.flat_map(|matrix| matrix.chunks(TILE_ROWS * tensor.row_bytes()));
            pieces.extend(tiles.enumerate().map(|(index, rows)| Piece {
                address: region.address + (index * layout.bytes()) as u64,
                content: Content::Tile(layout, rows),
            }));
        } else {
            let mut floats = tensor.to_f32();
            floats.resize(padded(floats.len()), 0.0);
            let content = Content::Bytes(bytemuck::cast_slice(&floats).to_vec());
            pieces.push(Piece { address: region.address, content });
        }
    }
    // As fractions of a turn, out of 2^64: see `rope.glsl`.
    let turns = |&radians: &f32| ((f64::from(radians) / TAU).fract() * 2_f64.powi(64)) as u64;
    let mut frequencies: Vec<_> =
        graph.rope.frequencies.iter().map(turns).flat_map(u64::to_le_bytes).collect();
    frequencies.resize(graph.attention.head_dim / 2 * 8, 0);
    pieces.push(Piece {
        address: placement.frequencies.address,
        content: Content::Bytes(frequencies),
    });
    pieces
}
