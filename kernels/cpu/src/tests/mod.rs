//! The tuned kernels against the plain ones, on every instruction set that this processor has.

mod attention;
mod pool;
mod product;

/// A seeded xorshift generator.
struct Noise(u64);

impl Noise {
    fn new(seed: usize) -> Self {
        Self((seed as u64 + 1).wrapping_mul(0x2545_f491_4f6c_dd1d))
    }

    fn next(&mut self) -> u32 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 32) as u32
    }

    /// Uniform between `-limit` and `limit`.
    fn floats(&mut self, count: usize, limit: f32) -> Vec<f32> {
        (0..count).map(|_| self.next() as i32 as f32 / i32::MAX as f32 * limit).collect()
    }
}

fn bits(values: &[f32]) -> &[u32] {
    bytemuck::cast_slice(values)
}

#[track_caller]
fn assert_close(got: &[f32], expected: &[f32], tolerance: f32, case: &str) {
    assert_eq!(got.len(), expected.len(), "{case}");
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!((got - expected).abs() <= tolerance, "{case}: [{index}] is {got}, not {expected}");
    }
}
