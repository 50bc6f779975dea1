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
        Self::mean_of(&[samples.collect()])
    }

    /// The mean of the centres of several series, whose samples were taken side by side. Each is
    /// trimmed by itself, so one spoilt sample does not spoil its neighbours.
    pub fn mean_of(series: &[Vec<f64>]) -> Self {
        let count = series[0].len();
        let (cut, share) = (count / 5, 1.0 / series.len() as f64);
        let kept = count - 2 * cut;
        let (mut value, mut clamped) = (0.0, vec![0.0; count]);
        for samples in series {
            let mut sorted = samples.clone();
            sorted.sort_by(f64::total_cmp);
            let middle = &sorted[cut..][..kept];
            value += share * middle.iter().sum::<f64>() / kept as f64;
            for (sum, sample) in clamped.iter_mut().zip(samples) {
                *sum += share * sample.max(middle[0]).min(middle[kept - 1]);
            }
        }
        // Yuen's standard error of a trimmed mean.
        let squares: f64 = clamped.iter().map(|sample| (sample - value).powi(2)).sum();
        Self { value, error: (squares / (kept * (kept - 1)).max(1) as f64).sqrt(), samples: count }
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

    /// Whether the loss may prove to be more than is tolerated.
    pub fn is_approached(self, loss: Estimate) -> bool {
        loss.value > self.tolerated
    }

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
