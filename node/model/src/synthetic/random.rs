//! Random weights of any type. Quantised ones are random bytes with scales chosen to suit, so every
//! code and every sub-block scale occurs, and no quantiser is needed.

use std::sync::LazyLock;

use half::{bf16, f16};
use lazaret_graph::WeightType::{self, *};
use rayon::prelude::*;

/// Each run has a generator of its own, so the bytes do not depend on the number of threads.
const RUN_WEIGHTS: usize = 1 << 18;

/// SplitMix64's step.
pub(super) fn mixed(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

struct Generator(u64);

impl Generator {
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(1);
        mixed(self.0)
    }

    /// A bell curve of mean 0 and variance 1: the sum of four uniform numbers.
    fn bell(&mut self) -> f32 {
        let bits = self.bits();
        let sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
        (sum as f32 / 65535.0 - 2.0) * 3f32.sqrt()
    }

    fn fill(&mut self, bytes: &mut [u8]) {
        let (words, rest) = bytes.as_chunks_mut();
        for word in words {
            *word = self.bits().to_le_bytes();
        }
        rest.fill_with(|| self.bits() as u8);
    }
}

/// `count` weights. Only an unquantised type can have a mean other than zero.
pub(super) fn weights(
    kind: WeightType,
    count: usize,
    mean: f32,
    deviation: f32,
    seed: u64,
) -> Vec<u8> {
    static UNITS: LazyLock<[[f32; 2]; 15]> = LazyLock::new(|| WeightType::ALL.map(unit_scales));
    let [scale, minimum] = UNITS[kind as usize].map(|unit| unit * deviation);
    let mut bytes = vec![0; kind.row_bytes(count)];
    bytes.par_chunks_mut(kind.row_bytes(RUN_WEIGHTS)).enumerate().for_each(|(run, bytes)| {
        let mut random = Generator(mixed(seed ^ mixed(run as u64)));
        if kind.is_quantised() {
            random.fill(bytes);
        }
        for group in bytes.chunks_exact_mut(kind.group_bytes()) {
            let bell = random.bell();
            let value = mean + deviation * bell;
            match kind {
                F32 => group.copy_from_slice(&value.to_le_bytes()),
                F16 => group.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
                BF16 => group.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
                _ => {
                    // Without a minimum, levels are lopsided, and a scale of either sign centres them.
                    let flipped = minimum == 0.0 && random.bits() & 1 == 1;
                    let size = (1.0 + 0.2 * bell) * if flipped { -1.0 } else { 1.0 };
                    set_scales(kind, group, [scale * size, minimum * size]);
                }
            }
        }
    });
    bytes
}

/// Sets a group's scale and, if its type has one, its minimum.
fn set_scales(kind: WeightType, group: &mut [u8], scales: [f32; 2]) {
    let offsets: &[usize] = match kind {
        F32 | F16 | BF16 => &[],
        Q8_0 | Q4_0 | Q5_0 | IQ4_NL | IQ4_XS => &[0],
        Q4_1 | Q5_1 | Q4_K | Q5_K => &[0, 2],
        Q2_K => &[80, 82],
        Q3_K => &[108],
        Q6_K => &[208],
    };
    for (&at, scale) in offsets.iter().zip(scales) {
        group[at..at + 2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    }
}

/// The scale and minimum that give random groups mean 0 and variance 1, found from a sample.
fn unit_scales(kind: WeightType) -> [f32; 2] {
    const SAMPLE: usize = 1 << 16;
    if !kind.is_quantised() {
        return [0.0; 2];
    }
    let mut bytes = vec![0; kind.row_bytes(SAMPLE)];
    Generator(0).fill(&mut bytes);
    let mut values = vec![0.0; SAMPLE];
    let mut moment = |scales: [f32; 2], power: i32| {
        bytes.chunks_exact_mut(kind.group_bytes()).for_each(|g| set_scales(kind, g, scales));
        kind.dequantise(&bytes, &mut values);
        (values.iter().map(|&x| f64::from(x).powi(power)).sum::<f64>() / SAMPLE as f64) as f32
    };
    let of_minimum = moment([0.0, 1.0], 1);
    let minimum = if of_minimum == 0.0 { 0.0 } else { -moment([1.0, 0.0], 1) / of_minimum };
    let scale = moment([1.0, minimum], 2).sqrt().recip();
    [scale, scale * minimum]
}
