//! An exponential with no branch and no call, so that loops over it vectorise.

/// Adding this to a small number rounds it to a whole one, which is left in the low bits.
pub(crate) const ROUND: f32 = 12_582_912.0;

/// `e^x` to within three units in the last place. It is 0 below -87 and stops growing at 88. NaN
/// stays NaN.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // ln 2 in two parts, the first so short that its product with any exponent is exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);

    let bounded = x.clamp(-87.0, 88.0);
    let shifted = bounded * std::f32::consts::LOG2_E + ROUND;
    let n = shifted - ROUND;
    let r = bounded - n * LN_2.0 - n * LN_2.1;
    let mut series = 1.0 / 5040.0;
    for term in [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series * r + term;
    }
    let two_to_the_n = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { series * two_to_the_n }
}

#[cfg(test)]
mod tests {
    use super::exp;

    #[test]
    fn it_is_within_three_units_in_the_last_place() {
        for x in (-87_000..88_000).map(|n| n as f32 / 1000.0) {
            let error = f64::from(exp(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 1.5 * f64::from(f32::EPSILON), "{x}: {error}");
        }
    }

    #[test]
    fn the_ends_are_exact_and_nan_is_kept() {
        assert_eq!([exp(0.0), exp(-88.0), exp(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
        assert!(exp(f32::INFINITY).is_finite());
        assert!(exp(f32::NAN).is_nan());
    }
}
