//! Quantised weights times activations rounded to int8.
//!
//! One block of a tile is unpacked into registers, and every row of the batch passes by it. The
//! block's integer sum is exact, and a result adds its blocks in order of column, so it is the same
//! beside any number of other rows.

use lazaret_formats::{BLOCK, IQ4_VALUES, WeightType};

use super::layout::{Layout, QUADS, for_quantised};
use crate::exp::ROUND;
use crate::simd::{AHEAD, CACHE_LINE, Simd, prefetch};
use crate::{Line, STRIP};

/// 32 activations, each about `scale * level`.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Rounded {
    levels: [[i8; 4]; QUADS],
    scale: f32,
    /// Of the levels: of all, then of each half.
    sums: [f32; 3],
    /// The same, times `scale`.
    scaled_sums: [f32; 3],
}

impl Rounded {
    #[inline(always)]
    pub fn new(values: &[f32; BLOCK]) -> Self {
        // As integers NaN is the largest, so it reaches the scale and is not rounded away.
        let largest = f32::from_bits(values.iter().fold(0, |top, x| top.max(x.abs().to_bits())));
        let inverse = if largest > 1e-30 { 127.0 / largest } else { 0.0 };
        let mut levels = [0i8; BLOCK];
        let mut halves = [0i32; 2];
        for (half, sum) in halves.iter_mut().enumerate() {
            for index in half * BLOCK / 2..(half + 1) * BLOCK / 2 {
                let bits = (values[index] * inverse + ROUND).to_bits();
                let level = bits.wrapping_sub(ROUND.to_bits()) as i32;
                levels[index] = level as i8;
                *sum = sum.wrapping_add(level);
            }
        }
        let (first, second, scale) = (halves[0] as f32, halves[1] as f32, largest / 127.0);
        Self {
            levels: bytemuck::cast(levels),
            scale,
            sums: [first + second, first, second],
            scaled_sums: [(first + second) * scale, first * scale, second * scale],
        }
    }
}

/// Adds to `sums[r]` the products of a strip with row `r` of `inputs`, which is `[block][row]`.
pub(super) fn multiply<S: Simd>(
    simd: S,
    kind: WeightType,
    strip: &[u8],
    inputs: &[Rounded],
    sums: &mut [Line],
) {
    for_quantised!(kind, tiles::<S>(simd, strip, inputs, sums));
}

fn tiles<S: Simd, const KIND: usize>(simd: S, strip: &[u8], inputs: &[Rounded], sums: &mut [Line]) {
    simd.vectorise(
        #[inline(always)]
        || {
            let tiles = strip.chunks_exact(strip.len() / STRIP * S::LANES);
            for (first, tile) in (0..STRIP).step_by(S::LANES).zip(tiles) {
                if let [only] = sums {
                    // The same arithmetic, but a copy whose place is known can stay in a register.
                    let mut own = [[0.0; STRIP]];
                    simd.store(simd.load(&only[first..]), &mut own[0]);
                    one_tile::<S, KIND>(simd, tile, inputs, &mut own, 0);
                    simd.store(simd.load(&own[0]), &mut only[first..]);
                } else {
                    one_tile::<S, KIND>(simd, tile, inputs, sums, first);
                }
            }
        },
    );
}

#[inline(always)]
fn one_tile<S: Simd, const KIND: usize>(
    simd: S,
    tile: &[u8],
    mut inputs: &[Rounded],
    sums: &mut [Line],
    first: usize,
) {
    let layout = const { Layout::of(WeightType::ALL[KIND]) };
    let part_quads = QUADS / layout.parts;
    let first = first.min(STRIP - S::LANES);
    for group in tile.chunks_exact(layout.group_bytes() * S::LANES) {
        let (header, blocks) = group.split_at(layout.header_bytes() * S::LANES);
        let d = simd.load_f16(header);
        let minus_dmin = if layout.has_min { simd.load_f16(&header[2 * S::LANES..]) } else { d };
        for block in blocks.chunks_exact(layout.block_bytes() * S::LANES) {
            for line in
                0..(block.len() + header.len() / layout.blocks_per_group).div_ceil(CACHE_LINE)
            {
                prefetch(block, AHEAD + line * CACHE_LINE);
            }
            let (small, planes) = block.split_at(layout.scale_bytes() * S::LANES);
            let (mut scales, mut offsets) = ([d; 2], [minus_dmin; 2]);
            for part in 0..if small.is_empty() { 0 } else { layout.parts } {
                scales[part] = simd.mul(d, simd.load_i8(&small[part * S::LANES..]));
                if layout.has_min {
                    let mins = &small[(layout.parts + part) * S::LANES..];
                    offsets[part] = simd.mul(minus_dmin, simd.load_i8(mins));
                }
            }
            let codes = unpack(simd, &layout, planes);

            let rows;
            (rows, inputs) = inputs.split_at(sums.len());
            for (row, sums) in rows.iter().zip(&mut *sums) {
                let mut total = simd.load(&sums[first..]);
                for part in 0..layout.parts {
                    let (quads, which) =
                        (part * part_quads..(part + 1) * part_quads, layout.parts - 1 + part);
                    if layout.has_min {
                        total =
                            simd.mul_add(offsets[part], simd.splat(row.scaled_sums[which]), total);
                    }
                    let (codes, levels) = (&codes[quads.clone()], &row.levels[quads]);
                    let dot = simd.dot(codes, layout.codes, levels, row.sums[which]);
                    total = simd.mul_add(dot, simd.mul(scales[part], simd.splat(row.scale)), total);
                }
                simd.store(total, &mut sums[first..]);
            }
        }
    }
}

/// A block's planes as one byte a code.
#[inline(always)]
fn unpack<S: Simd>(simd: S, layout: &Layout, planes: &[u8]) -> [S::Words; QUADS] {
    const TABLE: [u8; 16] = {
        let (mut table, mut index) = ([0; 16], 0);
        while index < 16 {
            table[index] = IQ4_VALUES[index] as u8 ^ 0x80;
            index += 1;
        }
        table
    };
    let (low, high) = planes.split_at(layout.low_bits * 4 * S::LANES);
    let mut quads = [simd.load_words(low); QUADS];
    for (quad, codes) in quads.iter_mut().enumerate() {
        *codes = field(simd, low, layout.low_bits, quad, 0);
        if layout.high_bits > 0 {
            *codes = simd.or(*codes, field(simd, high, layout.high_bits, quad, layout.low_bits));
        }
        if layout.table {
            *codes = simd.look_up(&TABLE, *codes);
        }
    }
    quads
}

/// One quad of a plane of `bits`, moved to bit `to` of each byte.
#[inline(always)]
fn field<S: Simd>(simd: S, plane: &[u8], bits: usize, quad: usize, to: usize) -> S::Words {
    let words = simd.load_words(&plane[quad % bits * 4 * S::LANES..]);
    simd.field(words, (quad / bits * bits) as i32 - to as i32, u8::MAX >> (8 - bits) << to)
}
