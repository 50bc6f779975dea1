//! The layout of weights on a GPU, and the repacking from a file's layout into it.
//!
//! A matrix is cut into tiles of 32 rows. Within a tile, the same piece of the same block of all
//! 32 rows lies together, so 32 lanes that each own a row read one aligned run of memory. A tile
//! has four planes, any of which may be empty:
//!
//! | plane | for each block of each row | holds |
//! |---|---|---|
//! | vectors | 16 bytes, some times over | floats, 8-bit codes, or the codes' low four bits |
//! | words | 4 bytes, some times over | the codes' other bits |
//! | scales | 1 or 2 bytes | the block's own integer scales and minimums |
//! | groups | 2 or 4 bytes a group | `d` and `dmin` |
//!
//! Nothing is rounded. `weights.glsl` is the reader.

use std::array::from_fn;

use crate::WeightType::{self, *};
use crate::{BLOCK, Block};

/// The rows in a tile. The last tile of a matrix is filled up with zeros.
pub const TILE_ROWS: usize = 32;

/// The shape of one tile of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileLayout {
    pub kind: WeightType,
    /// Blocks in a row.
    pub blocks: usize,
    pub vectors: usize,
    pub words: usize,
    pub scale_bytes: usize,
    /// The blocks that share one `d`.
    pub group_blocks: usize,
    pub group_bytes: usize,
}

impl TileLayout {
    #[inline(always)]
    pub const fn new(kind: WeightType, cols: usize) -> Self {
        let (vectors, words, scale_bytes, group_bytes) = match kind {
            F32 => (8, 0, 0, 0),
            F16 | BF16 => (4, 0, 0, 0),
            Q8_0 => (2, 0, 0, 2),
            Q4_0 | IQ4_NL => (1, 0, 0, 2),
            Q4_1 => (1, 0, 0, 4),
            Q5_0 => (1, 1, 0, 2),
            Q5_1 => (1, 1, 0, 4),
            Q2_K => (0, 2, 2, 4),
            Q3_K => (0, 3, 2, 2),
            Q4_K => (1, 0, 2, 4),
            Q5_K => (1, 1, 2, 4),
            Q6_K => (1, 2, 2, 2),
            IQ4_XS => (1, 0, 1, 2),
        };
        let group_blocks = kind.group_weights().div_ceil(BLOCK);
        Self { kind, blocks: cols / BLOCK, vectors, words, scale_bytes, group_blocks, group_bytes }
    }

    pub const fn words_at(&self) -> usize {
        self.blocks * TILE_ROWS * self.vectors * 16
    }

    pub const fn scales_at(&self) -> usize {
        self.words_at() + self.blocks * TILE_ROWS * self.words * 4
    }

    pub const fn groups_at(&self) -> usize {
        self.scales_at() + self.blocks * TILE_ROWS * self.scale_bytes
    }

    /// The size of a tile: a multiple of 32 bytes.
    pub const fn bytes(&self) -> usize {
        self.groups_at() + self.blocks / self.group_blocks * TILE_ROWS * self.group_bytes
    }

    /// Writes `rows`, which are up to 32 whole rows in the file's layout, as one tile.
    pub fn repack(&self, rows: &[u8], tile: &mut [u8]) {
        let cols = self.blocks * BLOCK;
        if rows.len() < TILE_ROWS * self.kind.row_bytes(cols) {
            tile.fill(0);
        }
        // A copy of the loop for each type lets the compiler fold the tables and vectorise.
        macro_rules! for_each_type {
            ($($kind:ident)*) => {
                match self.kind {
                    F32 | F16 | BF16 => self.repack_floats(rows, tile),
                    $($kind => Self::new($kind, cols).repack_blocks(rows, tile),)*
                }
            };
        }
        for_each_type!(Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS);
    }

    fn repack_floats(&self, rows: &[u8], tile: &mut [u8]) {
        for (lane, row) in rows.chunks_exact(self.blocks * self.vectors * 16).enumerate() {
            for (index, vector) in row.as_chunks::<16>().0.iter().enumerate() {
                put(tile, 0, index, lane, vector);
            }
        }
    }

    #[inline(always)]
    fn repack_blocks(&self, rows: &[u8], tile: &mut [u8]) {
        let row_bytes = self.kind.row_bytes(self.blocks * BLOCK);
        // Group by group, so that the part of the tile being written stays in the first cache.
        for group in 0..self.blocks / self.group_blocks {
            for (lane, row) in rows.chunks_exact(row_bytes).enumerate() {
                for index in group * self.group_blocks..(group + 1) * self.group_blocks {
                    self.put_block(tile, index, lane, &self.kind.block(row, index));
                }
            }
        }
    }

    #[inline(always)]
    fn put_block(&self, tile: &mut [u8], index: usize, lane: usize, block: &Block) {
        // Four codes to a word, the middle two swapped: one mask then picks out two neighbours as
        // a pair of 16-bit numbers, which is how the f16 product wants them.
        let q: [u32; 8] = from_fn(|j| {
            let word = u32::from_le_bytes(from_fn(|i| block.codes[4 * j + i]));
            word & 0xff00_00ff | (word & 0xff00) << 8 | (word >> 8) & 0xff00
        });
        let bits = |from: u32, width: u32, codes: &[u32]| {
            let mask = 0x0101_0101 * ((1 << width) - 1);
            codes.iter().rev().fold(0, |word, q| word << width | (q >> from) & mask)
        };
        let low: [u32; 4] = match self.kind {
            Q8_0 => from_fn(|j| q[j] ^ 0x8080_8080),
            // A byte holds two codes of one word, so that a table can look both up at once.
            IQ4_NL | IQ4_XS => {
                let fold = |q: u32| (q | q >> 12) & 0xffff;
                from_fn(|j| fold(q[2 * j]) | fold(q[2 * j + 1]) << 16)
            }
            _ => from_fn(|j| bits(0, 4, &[q[j], q[j + 4]])),
        };
        let vectors = [low, from_fn(|j| q[j + 4] ^ 0x8080_8080)];
        for (at, vector) in vectors.iter().enumerate().take(self.vectors) {
            let bytes = vector.map(u32::to_le_bytes);
            put(tile, 0, index * self.vectors + at, lane, bytes.as_flattened());
        }
        let words = match self.kind {
            Q2_K | Q3_K => [bits(0, 2, &q[..4]), bits(0, 2, &q[4..]), bits(2, 1, &q)],
            Q6_K => [bits(4, 2, &q[..4]), bits(4, 2, &q[4..]), 0],
            _ => [bits(4, 1, &q), 0, 0],
        };
        for (at, word) in words.iter().enumerate().take(self.words) {
            put(tile, self.words_at(), index * self.words + at, lane, &word.to_le_bytes());
        }
        let scales = match self.kind {
            Q2_K => from_fn(|half| block.scales[half] as u8 | block.mins[half] << 4),
            Q4_K | Q5_K => [block.scales[0] as u8, block.mins[0]],
            _ => block.scales.map(|scale| scale as u8),
        };
        put(tile, self.scales_at(), index, lane, &scales[..self.scale_bytes]);
        let group = [block.d.to_le_bytes(), block.dmin.to_le_bytes()];
        let group = &group.as_flattened()[..self.group_bytes];
        put(tile, self.groups_at(), index / self.group_blocks, lane, group);
    }
}

/// Stores row `lane`'s piece number `index` in the plane that starts at `plane`.
#[inline(always)]
fn put(tile: &mut [u8], plane: usize, index: usize, lane: usize, piece: &[u8]) {
    tile[plane + (index * TILE_ROWS + lane) * piece.len()..][..piece.len()].copy_from_slice(piece);
}
