//! Whether a loss of speed is real: pure functions of samples, which may be noisy.

/// No gate is asked about fewer samples, and none refuses on fewer than twice as many.
pub(super) const LEAST_SAMPLES: usize = 5;

/// How many standard errors make a difference certain enough.
const CERTAINTY: f64 = 3.5;

/// The centre of some samples. A busy machine spoils a few of them entirely, so a fifth at each end
/// counts only as being at that end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Estimate {
    pub value: f64,
    pub error: f64,
    samples: usize,
}

impl Estimate {
    /// There is at least one sample.
    pub fn new(samples: impl Iterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = samples.collect();
        sorted.sort_by(f64::total_cmp);
        let (count, cut) = (sorted.len(), sorted.len() / 5);
        let kept = &sorted[cut..count - cut];
        let value = kept.iter().sum::<f64>() / kept.len() as f64;
        // Yuen's standard error of a trimmed mean.
        let clamped = sorted.iter().map(|sample| sample.max(kept[0]).min(kept[kept.len() - 1]));
        let squares: f64 = clamped.map(|sample| (sample - value).powi(2)).sum();
        let error = (squares / (kept.len() * (kept.len() - 1)).max(1) as f64).sqrt();
        Self { value, error, samples: count }
    }
}

/// Losses are logarithms of a ratio of times, which for small ones is their share.
#[derive(Clone, Copy)]
pub(super) struct Gate {
    /// A loss up to this is no reason to refuse a kernel, however sure it is.
    tolerated: f64,
    /// A loss of this must not get by.
    gross: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ruling {
    Pass,
    Refuse,
    Unclear,
}

impl Gate {
    pub const SLOWER: Self = Self { tolerated: 0.02, gross: 0.095 };
    pub const CLIFF: Self = Self { tolerated: 0.06, gross: 0.148 };

    pub fn is_exceeded(self, loss: Estimate) -> bool {
        loss.value - CERTAINTY * loss.error > self.tolerated
    }

    /// `is_final` if no more samples will come: the nearer of a tolerated and a gross loss is then
    /// taken, provided that the noise leaves them apart.
    pub fn rule(self, loss: Estimate, is_final: bool) -> Ruling {
        let middle = self.tolerated.midpoint(self.gross);
        let tells_apart = is_final && 2.0 * loss.error < middle - self.tolerated;
        match self.is_exceeded(loss) {
            true if loss.samples >= 2 * LEAST_SAMPLES => Ruling::Refuse,
            false if loss.value + CERTAINTY * loss.error < middle => Ruling::Pass,
            _ if tells_apart && loss.value < middle => Ruling::Pass,
            _ if tells_apart => Ruling::Refuse,
            _ => Ruling::Unclear,
        }
    }
}
