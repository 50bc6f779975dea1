//! The few vector operations that the tuned kernels are written in, and the choice, at run time, of
//! the instruction set that does them.
//!
//! A lane is 32 bits: a float, or four bytes. Kernels give each lane a result of its own and never
//! sum across lanes, so they read the same at any width.

#![allow(unsafe_code, reason = "SIMD")]

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;

/// How far ahead of its reads a kernel asks for memory.
pub(crate) const AHEAD: usize = 2048;

pub(crate) const CACHE_LINE: usize = 64;

/// An instruction set. A value of the type is proof that the processor has it.
///
/// Loads and stores take the first vector's worth of a slice. Every method is inlined, and is fast
/// only inside [`Simd::vectorise`].
pub(crate) trait Simd: Copy + Sync {
    const LANES: usize;
    const REGISTERS: usize;

    type Floats: Copy;
    type Words: Copy;

    /// Calls `kernel`, which must be `#[inline(always)]`, compiled for this instruction set.
    fn vectorise<T>(self, kernel: impl FnOnce() -> T) -> T;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, from: &[f32]) -> Self::Floats;
    fn load_f16(self, from: &[u8]) -> Self::Floats;
    fn load_bf16(self, from: &[u8]) -> Self::Floats;
    fn load_i8(self, from: &[u8]) -> Self::Floats;
    fn store(self, value: Self::Floats, to: &mut [f32]);
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;

    fn load_words(self, from: &[u8]) -> Self::Words;
    fn as_floats(self, words: Self::Words) -> Self::Floats;
    /// Shifts each lane right (left, if `by` is negative) and keeps the `mask` bits of each byte.
    fn field(self, words: Self::Words, by: i32, mask: u8) -> Self::Words;
    fn or(self, a: Self::Words, b: Self::Words) -> Self::Words;
    /// Replaces each byte, which is below 16, by that entry of `table`.
    fn look_up(self, table: &[u8; 16], indices: Self::Words) -> Self::Words;

    /// For each lane, the sum over all its bytes in `codes` of `(code - zero) * level`, which is
    /// exact. `levels` has four for each vector, none is -128, and `sum` is their total.
    fn dot(self, codes: &[Self::Words], range: Codes, levels: &[[i8; 4]], sum: f32)
    -> Self::Floats;
}

/// What unsigned codes stand for.
#[derive(Clone, Copy)]
pub(crate) struct Codes {
    /// The largest that can occur: at most 63, or else 255 with a `zero` of 128.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only AVX2 can saturate"))]
    pub top: u8,
    pub zero: u8,
}

/// The four levels as one lane.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn lane(levels: &[i8; 4]) -> i32 {
    bytemuck::cast(*levels)
}

/// Asks for the cache line `offset` bytes past the start of `data`, which need not be inside it.
#[inline(always)]
pub(crate) fn prefetch(data: &[u8], offset: usize) {
    let address = data.as_ptr().wrapping_add(offset);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it ignores an address that is not mapped.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 has the instruction, and it ignores an address that is not mapped.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(crate) Set);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Set {
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
    Portable(portable::Portable<4>),
    /// Lets any machine test the kernels at AVX-512's width.
    #[cfg(test)]
    Wide(portable::Portable<16>),
}

/// Evaluates `$body` with `$simd` bound to the [`Simd`] of `$isa`.
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Set::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Set::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Set::Neon($simd) => $body,
            $crate::simd::Set::Portable($simd) => $body,
            #[cfg(test)]
            $crate::simd::Set::Wide($simd) => $body,
        }
    };
}
pub(crate) use with_simd;

impl Isa {
    pub fn best() -> Self {
        Self::all().next().unwrap_or(Self(Set::Portable(portable::Portable)))
    }

    /// Those that this processor has, fastest first.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Set::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Set::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Set::Neon),
            Some(Set::Portable(portable::Portable)),
            #[cfg(test)]
            Some(Set::Wide(portable::Portable)),
        ];
        sets.into_iter().flatten().map(Self)
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512(_) => "avx512-vnni",
            #[cfg(target_arch = "x86_64")]
            Set::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Set::Neon(_) => "neon-dotprod",
            _ => "portable",
        }
    }

    /// Lets the compiler use this instruction set in `kernel` and what is inlined into it. That never
    /// alters a bit.
    #[inline(always)]
    pub fn vectorise<T>(self, kernel: impl FnOnce() -> T) -> T {
        with_simd!(self, simd => simd.vectorise(kernel))
    }
}

/// Implements methods of [`Simd`], each by one expression of intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` proves that the processor has these instructions, and each pointer is
            // taken from a slice that has just been cut to the length that is read or written.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
