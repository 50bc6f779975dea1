//! Arrays in place of vectors, for any processor. It also says what each operation means.

use std::array::from_fn;

use super::{Codes, Simd};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable<const N: usize>;

/// The first `N` runs of `SIZE` bytes.
#[inline(always)]
fn lanes<const N: usize, const SIZE: usize>(from: &[u8]) -> [[u8; SIZE]; N] {
    let runs = &from.as_chunks().0[..N];
    from_fn(|lane| runs[lane])
}

/// Has no branch, unlike the `half` crate's conversion, and so vectorises.
#[inline(always)]
fn widen_f16(bits: u16) -> f32 {
    const REBIAS: f32 = (1u128 << 112) as f32;
    let magnitude = f32::from_bits(u32::from(bits & 0x7fff) << 13) * REBIAS;
    let not_finite = if magnitude >= 65_536.0 { f32::INFINITY.to_bits() } else { 0 };
    f32::from_bits(magnitude.to_bits() | not_finite | u32::from(bits & 0x8000) << 16)
}

impl<const N: usize> Simd for Portable<N> {
    const LANES: usize = N;
    const REGISTERS: usize = 16;

    type Floats = [f32; N];
    type Words = [u32; N];

    #[inline(never)]
    fn vectorise<T>(self, kernel: impl FnOnce() -> T) -> T {
        kernel()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> [f32; N] {
        [value; N]
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> [f32; N] {
        let from = &from[..N];
        from_fn(|lane| from[lane])
    }

    #[inline(always)]
    fn load_f16(self, from: &[u8]) -> [f32; N] {
        lanes(from).map(|bytes| widen_f16(u16::from_le_bytes(bytes)))
    }

    #[inline(always)]
    fn load_bf16(self, from: &[u8]) -> [f32; N] {
        lanes(from).map(|bytes| f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16))
    }

    #[inline(always)]
    fn load_i8(self, from: &[u8]) -> [f32; N] {
        lanes(from).map(|bytes| i8::from_le_bytes(bytes).into())
    }

    #[inline(always)]
    fn store(self, value: [f32; N], to: &mut [f32]) {
        to[..N].copy_from_slice(&value);
    }

    #[inline(always)]
    fn mul(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        from_fn(|lane| a[lane] * b[lane])
    }

    /// Rounds twice: without the instruction, a fused one is a slow call.
    #[inline(always)]
    fn mul_add(self, a: [f32; N], b: [f32; N], c: [f32; N]) -> [f32; N] {
        from_fn(|lane| a[lane] * b[lane] + c[lane])
    }

    #[inline(always)]
    fn load_words(self, from: &[u8]) -> [u32; N] {
        lanes(from).map(u32::from_le_bytes)
    }

    #[inline(always)]
    fn as_floats(self, words: [u32; N]) -> [f32; N] {
        words.map(f32::from_bits)
    }

    #[inline(always)]
    fn field(self, words: [u32; N], by: i32, mask: u8) -> [u32; N] {
        words.map(
            |word| if by < 0 { word << -by } else { word >> by } & u32::from_le_bytes([mask; 4]),
        )
    }

    #[inline(always)]
    fn or(self, a: [u32; N], b: [u32; N]) -> [u32; N] {
        from_fn(|lane| a[lane] | b[lane])
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 16], indices: [u32; N]) -> [u32; N] {
        let entry = |index: u8| table[usize::from(index & 15)];
        indices.map(|word| u32::from_le_bytes(word.to_le_bytes().map(entry)))
    }

    /// In floats, which hold these integers exactly and which every vector unit can multiply.
    #[inline(always)]
    fn dot(self, codes: &[[u32; N]], range: Codes, levels: &[[i8; 4]], sum: f32) -> [f32; N] {
        let mut total = [-f32::from(range.zero) * sum; N];
        for (&codes, levels) in codes.iter().zip(levels) {
            for (byte, &level) in levels.iter().enumerate() {
                let codes = codes.map(|word| (word >> (8 * byte) & 0xff) as i32 as f32);
                total = self.mul_add(codes, self.splat(level.into()), total);
            }
        }
        total
    }
}
