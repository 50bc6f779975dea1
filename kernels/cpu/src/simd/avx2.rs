//! AVX2 with FMA and F16C: Intel since Haswell, AMD since Excavator.

use std::arch::x86_64::*;

use super::{Codes, Simd, intrinsics, lane};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        found.then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn enter<T>(kernel: impl FnOnce() -> T) -> T {
    kernel()
}

impl Simd for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    type Floats = __m256;
    type Words = __m256i;

    #[inline(always)]
    fn vectorise<T>(self, kernel: impl FnOnce() -> T) -> T {
        // SAFETY: `self` comes only from `detect`, which found these features.
        unsafe { enter(kernel) }
    }

    intrinsics! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn load(from: &[f32]) -> __m256 { _mm256_loadu_ps(from[..8].as_ptr()) }
        fn load_f16(from: &[u8]) -> __m256 {
            _mm256_cvtph_ps(_mm_loadu_si128(from[..16].as_ptr().cast()))
        }
        fn load_bf16(from: &[u8]) -> __m256 {
            let halves = _mm256_cvtepu16_epi32(_mm_loadu_si128(from[..16].as_ptr().cast()));
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(halves))
        }
        fn load_i8(from: &[u8]) -> __m256 {
            _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from[..8].as_ptr().cast())))
        }
        fn store(value: __m256, to: &mut [f32]) -> () { _mm256_storeu_ps(to[..8].as_mut_ptr(), value) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }

        fn load_words(from: &[u8]) -> __m256i { _mm256_loadu_si256(from[..32].as_ptr().cast()) }
        fn as_floats(words: __m256i) -> __m256 { _mm256_castsi256_ps(words) }
        fn field(words: __m256i, by: i32, mask: u8) -> __m256i {
            let count = _mm_cvtsi32_si128(by.abs());
            let moved =
                if by < 0 { _mm256_sll_epi32(words, count) } else { _mm256_srl_epi32(words, count) };
            _mm256_and_si256(moved, _mm256_set1_epi8(mask as i8))
        }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn look_up(table: &[u8; 16], indices: __m256i) -> __m256i {
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            _mm256_shuffle_epi8(table, indices)
        }

        // The byte product adds pairs into 16 bits, where it saturates. Small codes leave room to add
        // several such before widening. Whole bytes leave none, and fit only as a magnitude, with
        // their signs moved to the levels.
        fn dot(codes: &[__m256i], range: Codes, levels: &[[i8; 4]], sum: f32) -> __m256 {
            let whole = range.top == u8::MAX;
            let room = if whole { 1 } else { i16::MAX as usize / (2 * 127 * range.top as usize) };
            let (mut narrow, mut wide) = (_mm256_setzero_si256(), _mm256_setzero_si256());
            for index in 0..codes.len() {
                let four = _mm256_set1_epi32(lane(&levels[index]));
                let pairs = if whole {
                    let signed = _mm256_xor_si256(codes[index], _mm256_set1_epi8(i8::MIN));
                    _mm256_maddubs_epi16(_mm256_abs_epi8(signed), _mm256_sign_epi8(four, signed))
                } else {
                    _mm256_maddubs_epi16(codes[index], four)
                };
                narrow = _mm256_add_epi16(narrow, pairs);
                if (index + 1) % room == 0 || index + 1 == codes.len() {
                    wide = _mm256_add_epi32(wide, _mm256_madd_epi16(narrow, _mm256_set1_epi16(1)));
                    narrow = _mm256_setzero_si256();
                }
            }
            let total = _mm256_cvtepi32_ps(wide);
            if whole || range.zero == 0 {
                return total;
            }
            _mm256_fnmadd_ps(_mm256_set1_ps(range.zero.into()), _mm256_set1_ps(sum), total)
        }
    }
}
