//! The order in which products read weights.
//!
//! A matrix is cut into strips of 32 rows, the last padded with zeros. Neighbouring rows lie in
//! neighbouring lanes, so one vector holds a little of several rows and a strip is one stream.
//!
//! An unquantised strip is `[column][row]`. A quantised strip is cut again into tiles of as many
//! rows as there are lanes, and a tile holds, for each of the type's groups:
//!
//! ```text
//! d, [-dmin]                       an f16 a lane each
//! for each block of 32 columns:
//!   [scales], [mins]               a byte a lane, for each part of the block that has its own
//!   low bits, [high bits]          planes of codes: four columns a lane in each vector
//! ```
//!
//! A block's codes are eight *quads* of four columns. A plane of `n` bits a code is `n` vectors, and
//! has quad `q` in vector `q % n`, from bit `q / n * n` of each byte.

use std::hint;

use lazaret_formats::BLOCK;
use lazaret_formats::WeightType::{self, *};

use crate::simd::Codes;
use crate::{Matrix, STRIP};

pub(super) const QUADS: usize = BLOCK / 4;

/// How a quantised type is laid out. Sizes are in bytes for each lane.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub low_bits: usize,
    pub high_bits: usize,
    /// Whether codes index the IQ4 table.
    pub table: bool,
    /// The codes' range, after any table.
    pub codes: Codes,
    pub blocks_per_group: usize,
    /// The equal parts of a block that have their own scale.
    pub parts: usize,
    pub has_min: bool,
}

impl Layout {
    pub const fn of(kind: WeightType) -> Self {
        let (low_bits, high_bits) = match kind {
            Q2_K => (2, 0),
            Q3_K => (2, 1),
            Q4_0 | Q4_1 | Q4_K | IQ4_NL | IQ4_XS => (4, 0),
            Q5_0 | Q5_1 | Q5_K => (4, 1),
            Q6_K => (4, 2),
            Q8_0 | F32 | F16 | BF16 => (8, 0),
        };
        let table = matches!(kind, IQ4_NL | IQ4_XS);
        Self {
            low_bits,
            high_bits,
            table,
            codes: match table {
                true => Codes { top: u8::MAX, zero: 128 },
                false => {
                    Codes { top: u8::MAX >> (8 - low_bits - high_bits), zero: kind.zero_code() }
                }
            },
            blocks_per_group: kind.group_weights() / BLOCK,
            parts: if matches!(kind, Q2_K | Q3_K | Q6_K) { 2 } else { 1 },
            has_min: matches!(kind, Q4_1 | Q5_1 | Q2_K | Q4_K | Q5_K),
        }
    }

    pub const fn header_bytes(&self) -> usize {
        if self.has_min { 4 } else { 2 }
    }

    /// A group of one block has no scales but its header's.
    pub const fn scale_bytes(&self) -> usize {
        if self.blocks_per_group > 1 { self.parts * self.header_bytes() / 2 } else { 0 }
    }

    pub const fn block_bytes(&self) -> usize {
        self.scale_bytes() + 4 * (self.low_bits + self.high_bits)
    }

    pub const fn group_bytes(&self) -> usize {
        self.header_bytes() + self.blocks_per_group * self.block_bytes()
    }
}

/// Calls `$function::<.., KIND>`, where `KIND` is the quantised type's place in
/// [`WeightType::ALL`], so that each type gets code of its own with its [`Layout`] as constants.
macro_rules! for_quantised {
    ($kind:expr, $function:ident$(::<$generic:ty>)?($($argument:expr),*)) => {
        for_quantised!(@ $kind, $function, ($($generic,)?), ($($argument),*),
            Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS)
    };
    (@ $kind:expr, $function:ident, $generics:tt, $arguments:tt, $($name:ident)*) => {
        match $kind {
            $(WeightType::$name => for_quantised!(@call $function, $generics, $name, $arguments),)*
            WeightType::F32 | WeightType::F16 | WeightType::BF16 => unreachable!("not quantised"),
        }
    };
    (@call $function:ident, ($($generic:ty,)*), $name:ident, $arguments:tt) => {
        $function::<$($generic,)* { WeightType::$name as usize }>$arguments
    };
}
pub(super) use for_quantised;

pub(super) fn strip_bytes(kind: WeightType, cols: usize) -> usize {
    match kind.is_quantised() {
        true => STRIP * cols / kind.group_weights() * Layout::of(kind).group_bytes(),
        false => STRIP * kind.row_bytes(cols),
    }
}

/// Writes one strip of `matrix` to `out`, which is zeroed.
pub(super) fn pack(matrix: Matrix, strip: usize, lanes: usize, out: &mut [u8]) {
    let rows = (strip * STRIP..matrix.rows).take(STRIP).map(|row| matrix.row(row));
    let tile_bytes = out.len() / STRIP * lanes;
    for (index, row) in rows.enumerate() {
        match matrix.kind {
            F32 => pack_floats::<4>(row, index, out),
            F16 | BF16 => pack_floats::<2>(row, index, out),
            kind => {
                let tile = &mut out[index / lanes * tile_bytes..][..tile_bytes];
                for_quantised!(kind, pack_blocks(row, index % lanes, lanes, tile));
            }
        }
    }
}

fn pack_floats<const SIZE: usize>(row: &[u8], index: usize, strip: &mut [u8]) {
    let columns = strip.as_chunks_mut::<SIZE>().0.chunks_exact_mut(STRIP);
    for (column, weight) in columns.zip(row.as_chunks().0) {
        column[index] = *weight;
    }
}

fn pack_blocks<const KIND: usize>(row: &[u8], lane: usize, lanes: usize, tile: &mut [u8]) {
    let (kind, layout) = const { (WeightType::ALL[KIND], Layout::of(WeightType::ALL[KIND])) };
    let mut out = Lane { tile, lane, lanes, at: 0 };
    for index in 0..row.len() / kind.group_bytes() * layout.blocks_per_group {
        let block = kind.block(row, index);
        if index % layout.blocks_per_group == 0 {
            out.put(block.d.to_le_bytes());
            if layout.has_min {
                out.put((-block.dmin).to_le_bytes());
            }
        }
        if layout.scale_bytes() > 0 {
            block.scales[..layout.parts].iter().for_each(|scale| out.put(scale.to_le_bytes()));
            if layout.has_min {
                block.mins[..layout.parts].iter().for_each(|&min| out.put([min]));
            }
        }
        // Seen through, the codes would be extracted and packed a byte at a time, not as vectors.
        let codes = hint::black_box(block.codes);
        let quads = bytemuck::cast::<_, [[u8; 4]; QUADS]>(codes).map(u32::from_le_bytes);
        out.put_plane(quads, 0, layout.low_bits);
        out.put_plane(quads, layout.low_bits, layout.high_bits);
    }
}

/// Writes one lane of each vector of a tile in turn.
struct Lane<'a> {
    tile: &'a mut [u8],
    lane: usize,
    lanes: usize,
    at: usize,
}

impl Lane<'_> {
    #[inline(always)]
    fn put<const SIZE: usize>(&mut self, bytes: [u8; SIZE]) {
        self.tile[self.at + self.lane * SIZE..][..SIZE].copy_from_slice(&bytes);
        self.at += self.lanes * SIZE;
    }

    #[inline(always)]
    fn put_plane(&mut self, quads: [u32; QUADS], first_bit: usize, bits: usize) {
        let mask = 0x0101_0101 * ((1 << bits) - 1);
        for vector in 0..bits {
            let mut word = 0u32;
            for field in 0..QUADS / bits {
                word |= (quads[field * bits + vector] >> first_bit & mask) << (field * bits);
            }
            self.put(word.to_le_bytes());
        }
    }
}
