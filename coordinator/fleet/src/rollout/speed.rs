//! Whether a cohort's steps take longer than the rest's, at like depth and batch.
//!
//! A shared machine only ever adds time, and does so in bursts. So steps are taken in blocks, each
//! of which counts once, by its lower quartile. Every block of the cohort is set against every block
//! of the rest with the same shape, and the median ratio is the estimate (Hodges and Lehmann's). Its
//! bounds come from the ranks alone, so they assume nothing of how the noise is distributed.

use std::collections::BTreeMap;

use super::{Shape, StepTimes};

const BLOCK_STEPS: usize = 8;

/// Standard deviations to each bound. It is wide, since there is a test for every shape.
const CAUTION: f64 = 3.0;

/// A cohort passes if its steps are shown to take less than this many times as long. A loss of a
/// tenth in tokens a second is 1.11.
const TOLERATED: f64 = 1.07;
/// One that does not pass is slower if they are shown to take more than this.
const NOTICED: f64 = 1.02;

/// A `ratio` is the cohort's speed over the rest's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    NoSlower {
        ratio: f64,
    },
    /// `at` the shape where it is worst.
    Slower {
        ratio: f64,
        at: Shape,
    },
    /// Too few steps or too much noise. `at` the cohort's commonest shape.
    Unclear {
        at: Shape,
    },
}

/// The cohort's times over the rest's, with the variance of a rank among them if both were alike.
#[derive(Default)]
struct Ratios {
    sorted: Vec<f64>,
    variance: f64,
}

struct Estimate {
    least: f64,
    median: f64,
    most: f64,
}

pub fn compare(cohort: &[StepTimes], rest: &[StepTimes]) -> Comparison {
    let (cohort, rest) = (blocks(cohort), blocks(rest));
    let (mut all, mut worst) = (Ratios::default(), None::<(Shape, Estimate)>);
    for (&shape, ours) in &cohort {
        let ratios = Ratios::new(ours, rest.get(&shape).map_or(&[], Vec::as_slice));
        if let Some(found) = ratios.estimate()
            && worst.as_ref().is_none_or(|(_, worst)| found.least > worst.least)
        {
            worst = Some((shape, found));
        }
        all.sorted.extend(ratios.sorted);
        all.variance += ratios.variance;
    }
    all.sorted.sort_by(f64::total_cmp);
    let commonest = cohort.iter().max_by_key(|(_, blocks)| blocks.len()).map(|(&shape, _)| shape);
    let at = worst.as_ref().map(|(shape, _)| *shape).or(commonest).unwrap_or_default();
    match (all.estimate(), worst) {
        // A loss at one shape must not hide among the others.
        (_, Some((_, it))) if it.least > TOLERATED => {
            Comparison::Slower { ratio: it.median.recip(), at }
        }
        (Some(it), _) if it.most < TOLERATED => Comparison::NoSlower { ratio: it.median.recip() },
        (Some(it), _) if it.least > NOTICED => Comparison::Slower { ratio: it.median.recip(), at },
        _ => Comparison::Unclear { at: commonest.unwrap_or_default() },
    }
}

fn blocks(steps: &[StepTimes]) -> BTreeMap<Shape, Vec<f64>> {
    let mut blocks = BTreeMap::<_, Vec<_>>::new();
    for StepTimes { shape, micros } in steps {
        for &(mut block) in micros.as_chunks::<BLOCK_STEPS>().0 {
            block.sort_unstable();
            blocks.entry(*shape).or_default().push(f64::from(block[(BLOCK_STEPS - 1) / 4].max(1)));
        }
    }
    blocks
}

impl Ratios {
    fn new(ours: &[f64], theirs: &[f64]) -> Self {
        let mut sorted: Vec<_> =
            ours.iter().flat_map(|a| theirs.iter().map(move |b| a / b)).collect();
        sorted.sort_by(f64::total_cmp);
        let variance = (sorted.len() * (ours.len() + theirs.len() + 1)) as f64 / 12.0;
        Self { sorted, variance }
    }

    /// None if there are too few for even the extremes to be bounds.
    fn estimate(&self) -> Option<Estimate> {
        let (count, margin) = (self.sorted.len(), (CAUTION * self.variance.sqrt()).ceil() as usize);
        let outside = (count / 2).checked_sub(margin).filter(|_| count > 0)?;
        let at = |index: usize| self.sorted[index];
        Some(Estimate { least: at(outside), median: at(count / 2), most: at(count - 1 - outside) })
    }
}
