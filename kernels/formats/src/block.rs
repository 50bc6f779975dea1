//! Reads any quantised type as blocks of 32 integer codes with their scales.

use std::array::from_fn;

use half::f16;

use crate::WeightType::{self, *};

/// The weights in a [`Block`].
pub const BLOCK: usize = 32;

/// What the four-bit codes of `IQ4_NL` and `IQ4_XS` stand for.
pub const IQ4_VALUES: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// 32 consecutive weights of a row, with nothing rounded. Weight `i`, in half `h = i / 16`, is
/// `(d * scales[h]) * kind.level(codes[i]) - dmin * mins[h]`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Block {
    pub codes: [u8; BLOCK],
    pub scales: [i8; 2],
    pub mins: [u8; 2],
    pub d: f16,
    pub dmin: f16,
}

impl WeightType {
    /// The integer that a code stands for.
    #[inline(always)]
    pub fn level(self, code: u8) -> i8 {
        match self {
            IQ4_NL | IQ4_XS => IQ4_VALUES[usize::from(code & 15)],
            _ => code.wrapping_sub(self.zero_code()) as i8,
        }
    }

    /// The code whose level is zero, for the types whose levels are evenly spaced.
    #[inline(always)]
    pub const fn zero_code(self) -> u8 {
        match self {
            Q3_K => 4,
            Q4_0 => 8,
            Q5_0 => 16,
            Q6_K => 32,
            Q8_0 => 128,
            _ => 0,
        }
    }

    /// Block `index` of `row`. An unquantised type has no blocks, and gives zeros.
    #[inline(always)]
    pub fn block(self, row: &[u8], index: usize) -> Block {
        let per_group = (self.group_weights() / BLOCK).max(1);
        let group = &row[index / per_group * self.group_bytes()..][..self.group_bytes()];
        let j = index % per_group;
        match self {
            F32 | F16 | BF16 => Block::default(),
            Q8_0 => simple(group, false, bytes::<32>(group, 2).map(|byte| byte ^ 0x80)),
            Q4_0 | IQ4_NL => simple(group, false, nibbles(bytes(group, 2))),
            Q4_1 => simple(group, true, nibbles(bytes(group, 4))),
            Q5_0 => simple(group, false, five_bits(bytes(group, 2), bytes(group, 6))),
            Q5_1 => simple(group, true, five_bits(bytes(group, 4), bytes(group, 8))),
            Q2_K => q2_k(group, j),
            Q3_K => q3_k(group, j),
            Q4_K => q4_k(group, j, 16),
            Q5_K => q5_k(group, j),
            Q6_K => q6_k(group, j),
            IQ4_XS => iq4_xs(group, j),
        }
    }
}

#[inline(always)]
fn bytes<const N: usize>(group: &[u8], at: usize) -> [u8; N] {
    let mut out = [0; N];
    out.copy_from_slice(&group[at..at + N]);
    out
}

#[inline(always)]
fn half_at(group: &[u8], at: usize) -> f16 {
    f16::from_le_bytes(bytes(group, at))
}

/// One field of each of 32 bytes: `width` bits from bit `shift`.
#[inline(always)]
fn field(group: &[u8], at: usize, shift: usize, width: u32) -> [u8; BLOCK] {
    let (source, mask) = (bytes::<BLOCK>(group, at), (1 << width) - 1);
    from_fn(|i| (source[i] >> shift) & mask)
}

#[inline(always)]
fn joined(low: [u8; BLOCK], high: [u8; BLOCK], shift: u32) -> [u8; BLOCK] {
    from_fn(|i| low[i] | high[i] << shift)
}

/// The low nibbles are the first half of the block, and the high nibbles the second.
#[inline(always)]
fn nibbles(packed: [u8; 16]) -> [u8; BLOCK] {
    let mut codes = [0; BLOCK];
    for i in 0..16 {
        codes[i] = packed[i] & 15;
        codes[i + 16] = packed[i] >> 4;
    }
    codes
}

#[inline(always)]
fn five_bits(high: [u8; 4], low: [u8; 16]) -> [u8; BLOCK] {
    let high = u32::from_le_bytes(high);
    joined(nibbles(low), from_fn(|i| (high >> i) as u8 & 1), 4)
}

/// A type of one block a group: a scale, and perhaps an offset that is added.
#[inline(always)]
fn simple(group: &[u8], has_offset: bool, codes: [u8; BLOCK]) -> Block {
    let dmin = if has_offset { -half_at(group, 2) } else { f16::ZERO };
    Block { codes, scales: [1; 2], mins: [has_offset.into(); 2], d: half_at(group, 0), dmin }
}

#[inline(always)]
fn q2_k(group: &[u8], j: usize) -> Block {
    let packed = bytes::<2>(group, 2 * j);
    Block {
        codes: field(group, 16 + j / 4 * 32, j % 4 * 2, 2),
        scales: packed.map(|byte| (byte & 15) as i8),
        mins: packed.map(|byte| byte >> 4),
        d: half_at(group, 80),
        dmin: half_at(group, 82),
    }
}

#[inline(always)]
fn q3_k(group: &[u8], j: usize) -> Block {
    let scale = |n: usize| {
        let low = (group[96 + n % 8] >> (n / 8 * 4)) & 15;
        let high = (group[104 + n % 4] >> (n / 4 * 2)) & 3;
        (low | high << 4) as i8 - 32
    };
    Block {
        codes: joined(field(group, 32 + j / 4 * 32, j % 4 * 2, 2), field(group, 0, j, 1), 2),
        scales: [scale(2 * j), scale(2 * j + 1)],
        d: half_at(group, 108),
        ..Block::default()
    }
}

#[inline(always)]
fn q4_k(group: &[u8], j: usize, codes_at: usize) -> Block {
    let s = bytes::<12>(group, 4);
    let (scale, min) = if j < 4 {
        (s[j] & 63, s[j + 4] & 63)
    } else {
        ((s[j + 4] & 15) | (s[j - 4] >> 6) << 4, (s[j + 4] >> 4) | (s[j] >> 6) << 4)
    };
    Block {
        codes: field(group, codes_at + j / 2 * 32, j % 2 * 4, 4),
        scales: [scale as i8; 2],
        mins: [min; 2],
        d: half_at(group, 0),
        dmin: half_at(group, 2),
    }
}

#[inline(always)]
fn q5_k(group: &[u8], j: usize) -> Block {
    let low = q4_k(group, j, 48);
    Block { codes: joined(low.codes, field(group, 16, j, 1), 4), ..low }
}

#[inline(always)]
fn q6_k(group: &[u8], j: usize) -> Block {
    let low = field(group, j / 4 * 64 + j % 2 * 32, j % 4 / 2 * 4, 4);
    Block {
        codes: joined(low, field(group, 128 + j / 4 * 32, j % 4 * 2, 2), 4),
        scales: bytes::<2>(group, 192 + 2 * j).map(|byte| byte as i8),
        d: half_at(group, 208),
        ..Block::default()
    }
}

#[inline(always)]
fn iq4_xs(group: &[u8], j: usize) -> Block {
    let low = (group[4 + j / 2] >> (j % 2 * 4)) & 15;
    let high = (u16::from_le_bytes(bytes(group, 2)) >> (2 * j)) as u8 & 3;
    Block {
        codes: nibbles(bytes(group, 8 + 16 * j)),
        scales: [(low | high << 4) as i8 - 32; 2],
        d: half_at(group, 0),
        ..Block::default()
    }
}
