//! AVX-512 with VNNI: Intel since Cascade Lake, AMD since Zen 4.

use std::arch::x86_64::*;

use super::{Codes, Simd, intrinsics, lane};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        found.then_some(Self(()))
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
fn enter<T>(kernel: impl FnOnce() -> T) -> T {
    kernel()
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    type Floats = __m512;
    type Words = __m512i;

    #[inline(always)]
    fn vectorise<T>(self, kernel: impl FnOnce() -> T) -> T {
        // SAFETY: `self` comes only from `detect`, which found these features.
        unsafe { enter(kernel) }
    }

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(from: &[f32]) -> __m512 { _mm512_loadu_ps(from[..16].as_ptr()) }
        fn load_f16(from: &[u8]) -> __m512 {
            _mm512_cvtph_ps(_mm256_loadu_si256(from[..32].as_ptr().cast()))
        }
        fn load_bf16(from: &[u8]) -> __m512 {
            let halves = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from[..32].as_ptr().cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(halves))
        }
        fn load_i8(from: &[u8]) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from[..16].as_ptr().cast())))
        }
        fn store(value: __m512, to: &mut [f32]) -> () { _mm512_storeu_ps(to[..16].as_mut_ptr(), value) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }

        fn load_words(from: &[u8]) -> __m512i { _mm512_loadu_si512(from[..64].as_ptr().cast()) }
        fn as_floats(words: __m512i) -> __m512 { _mm512_castsi512_ps(words) }
        fn field(words: __m512i, by: i32, mask: u8) -> __m512i {
            let count = _mm_cvtsi32_si128(by.abs());
            let moved =
                if by < 0 { _mm512_sll_epi32(words, count) } else { _mm512_srl_epi32(words, count) };
            _mm512_and_si512(moved, _mm512_set1_epi8(mask as i8))
        }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn look_up(table: &[u8; 16], indices: __m512i) -> __m512i {
            let table = _mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast()));
            _mm512_shuffle_epi8(table, indices)
        }

        fn dot(codes: &[__m512i], range: Codes, levels: &[[i8; 4]], sum: f32) -> __m512 {
            let mut total = _mm512_setzero_si512();
            for index in 0..codes.len() {
                total = _mm512_dpbusd_epi32(total, codes[index], _mm512_set1_epi32(lane(&levels[index])));
            }
            let total = _mm512_cvtepi32_ps(total);
            if range.zero == 0 {
                return total;
            }
            _mm512_fnmadd_ps(_mm512_set1_ps(range.zero.into()), _mm512_set1_ps(sum), total)
        }
    }
}
