//! NEON with the dot product extension: Apple's processors, and Arm's since the Cortex-A75.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::{Codes, Simd, intrinsics, lane};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

#[target_feature(enable = "neon,dotprod")]
fn enter<T>(kernel: impl FnOnce() -> T) -> T {
    kernel()
}

/// Stable Rust has no intrinsic for this instruction.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut total: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: it touches only these registers, and this function has the feature.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) total, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    total
}

impl Simd for Neon {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    type Floats = float32x4_t;
    type Words = uint8x16_t;

    #[inline(always)]
    fn vectorise<T>(self, kernel: impl FnOnce() -> T) -> T {
        // SAFETY: `self` comes only from `detect`, which found the feature.
        unsafe { enter(kernel) }
    }

    intrinsics! {
        fn splat(value: f32) -> float32x4_t { vdupq_n_f32(value) }
        fn load(from: &[f32]) -> float32x4_t { vld1q_f32(from[..4].as_ptr()) }
        fn load_f16(from: &[u8]) -> float32x4_t {
            let wide;
            asm!(
                "fcvtl {0:v}.4s, {1:v}.4h",
                lateout(vreg) wide, in(vreg) vld1_u8(from[..8].as_ptr()),
                options(pure, nomem, nostack),
            );
            wide
        }
        fn load_bf16(from: &[u8]) -> float32x4_t {
            vreinterpretq_f32_u32(vshll_n_u16::<16>(vreinterpret_u16_u8(vld1_u8(from[..8].as_ptr()))))
        }
        fn load_i8(from: &[u8]) -> float32x4_t {
            let bytes = vreinterpret_s8_u32(vdup_n_u32(bytemuck::pod_read_unaligned(&from[..4])));
            vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        }
        fn store(value: float32x4_t, to: &mut [f32]) -> () { vst1q_f32(to[..4].as_mut_ptr(), value) }
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t { vfmaq_f32(c, a, b) }

        fn load_words(from: &[u8]) -> uint8x16_t { vld1q_u8(from[..16].as_ptr()) }
        fn as_floats(words: uint8x16_t) -> float32x4_t { vreinterpretq_f32_u8(words) }
        fn field(words: uint8x16_t, by: i32, mask: u8) -> uint8x16_t {
            let moved = vshlq_u32(vreinterpretq_u32_u8(words), vdupq_n_s32(-by));
            vandq_u8(vreinterpretq_u8_u32(moved), vdupq_n_u8(mask))
        }
        fn or(a: uint8x16_t, b: uint8x16_t) -> uint8x16_t { vorrq_u8(a, b) }
        fn look_up(table: &[u8; 16], indices: uint8x16_t) -> uint8x16_t {
            vqtbl1q_u8(vld1q_u8(table.as_ptr()), indices)
        }

        fn dot(codes: &[uint8x16_t], range: Codes, levels: &[[i8; 4]], _sum: f32) -> float32x4_t {
            let mut total = vdupq_n_s32(0);
            for index in 0..codes.len() {
                let signed = vreinterpretq_s8_u8(vsubq_u8(codes[index], vdupq_n_u8(range.zero)));
                total = sdot(total, signed, vreinterpretq_s8_s32(vdupq_n_s32(lane(&levels[index]))));
            }
            vcvtq_f32_s32(total)
        }
    }
}
