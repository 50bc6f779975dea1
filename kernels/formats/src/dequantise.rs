//! Stored bytes to `f32`: the definition that every kernel is tested against.

use half::{bf16, f16};

use crate::{BLOCK, WeightType};

impl WeightType {
    /// Fills `out` from `row`, which holds at least `self.row_bytes(out.len())` bytes.
    pub fn dequantise(self, row: &[u8], out: &mut [f32]) {
        match self {
            Self::F32 => convert(row, out, f32::from_le_bytes),
            Self::F16 => convert(row, out, |bytes| f16::from_le_bytes(bytes).to_f32()),
            Self::BF16 => convert(row, out, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            _ => {
                for (index, out) in out.chunks_exact_mut(BLOCK).enumerate() {
                    let block = self.block(row, index);
                    for (half, out) in out.chunks_exact_mut(16).enumerate() {
                        let scale = block.d.to_f32() * f32::from(block.scales[half]);
                        let min = block.dmin.to_f32() * f32::from(block.mins[half]);
                        for (out, &code) in out.iter_mut().zip(&block.codes[half * 16..]) {
                            *out = scale * f32::from(self.level(code)) - min;
                        }
                    }
                }
            }
        }
    }
}

fn convert<const N: usize>(row: &[u8], out: &mut [f32], read: impl Fn([u8; N]) -> f32) {
    for (out, bytes) in out.iter_mut().zip(row.as_chunks().0) {
        *out = read(*bytes);
    }
}
