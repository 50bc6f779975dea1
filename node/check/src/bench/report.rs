//! A benchmark's results, as JSON and as a table.

use std::collections::BTreeMap;
use std::fmt;

use lazaret_backend::Usage;
use serde::Serialize;

use super::{Case, Test};

pub const TABLE_HEADING: &str = "test       depth  streams      tokens/s       stddev";

#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    #[serde(flatten)]
    pub case: Case,
    /// The mean of the samples.
    pub tokens_per_second: f64,
    pub stddev: f64,
    pub samples: Vec<f64>,
    /// How many different tokens the last repeat drew. A mixture that keeps drawing the same few
    /// reads the same few experts, and so looks faster than it is.
    pub distinct_tokens: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Vec<KernelProfile>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct KernelProfile {
    pub kernel: String,
    pub dispatches: u64,
    pub seconds_per_dispatch: f64,
    /// Of the time of all kernels, from 0 to 1.
    pub share: f64,
    pub bytes_per_second: f64,
}

impl Measurement {
    pub(super) fn new(case: Case, samples: Vec<f64>, distinct_tokens: usize) -> Self {
        let count = samples.len() as f64;
        let mean = ratio(samples.iter().sum(), count);
        let squares = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
        let stddev = ratio(squares, count - 1.0).sqrt();
        Self { case, tokens_per_second: mean, stddev, samples, distinct_tokens, profile: None }
    }
}

impl KernelProfile {
    /// Costliest first.
    pub(super) fn list(usage: BTreeMap<String, Usage>) -> Vec<Self> {
        let total = usage.values().map(|usage| usage.seconds).sum();
        let profile = |(kernel, usage): (String, Usage)| Self {
            kernel,
            dispatches: usage.dispatches,
            seconds_per_dispatch: ratio(usage.seconds, usage.dispatches as f64),
            share: ratio(usage.seconds, total),
            bytes_per_second: ratio(usage.bytes as f64, usage.seconds),
        };
        let mut list: Vec<_> = usage.into_iter().map(profile).collect();
        list.sort_by(|a, b| b.share.total_cmp(&a.share));
        list
    }
}

/// JSON has no NaN, so a ratio to nothing is zero.
fn ratio(above: f64, below: f64) -> f64 {
    if below > 0.0 { above / below } else { 0.0 }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case: Case { test, depth, streams, tokens }, tokens_per_second, stddev, .. } =
            self;
        let test = format!("{}{tokens}", if *test == Test::Prompt { "pp" } else { "tg" });
        write!(f, "{test:<8} {depth:>7} {streams:>8} {tokens_per_second:>13.2} {stddev:>12.2}")?;

        let Some(profile) = &self.profile else { return Ok(()) };
        let width = profile.iter().map(|line| line.kernel.chars().count()).fold(6, usize::max);
        writeln!(f, "\n    {:<width$}  dispatches  µs a dispatch   share      GB/s", "kernel")?;
        for KernelProfile { kernel, dispatches, seconds_per_dispatch, share, bytes_per_second } in
            profile
        {
            let (micros, percent) = (seconds_per_dispatch * 1e6, share * 100.0);
            let rate = bytes_per_second / 1e9;
            writeln!(
                f,
                "    {kernel:<width$} {dispatches:>11} {micros:>14.2} {percent:>6.1}% {rate:>9.1}"
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CASE: Case = Case { test: Test::Generate, depth: 64, streams: 2, tokens: 8 };

    #[test]
    fn the_deviation_is_that_of_a_sample_and_zero_for_one_repeat() {
        let three = Measurement::new(CASE, vec![90.0, 100.0, 110.0], 1);
        assert_eq!((three.tokens_per_second, three.stddev), (100.0, 10.0));
        assert_eq!(Measurement::new(CASE, vec![90.0], 1).stddev, 0.0);
    }

    #[test]
    fn a_profile_lists_the_costliest_kernel_first() {
        let usage = |dispatches, seconds| Usage { dispatches, seconds, bytes: 600 };
        let list =
            KernelProfile::list([("a".into(), usage(1, 1.0)), ("b".into(), usage(2, 3.0))].into());
        let KernelProfile { kernel, seconds_per_dispatch, share, bytes_per_second, .. } = &list[0];
        assert_eq!(
            (&kernel[..], *seconds_per_dispatch, *share, *bytes_per_second),
            ("b", 1.5, 0.75, 200.0)
        );
    }
}
