//! Blame as an experiment: from the runs so far, the next one to make, or the verdict.
//!
//! The planner has no clock, device or token. It works its whole argument out again from the
//! tallies each time, so a late failure overturns whatever rested on the passes before it.

mod clues;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use clues::Clues;
use lazaret_backend::{BackendKind, Device, Flags, Variant};

/// It has been the guilty one before, so it is tried first and a safe plan does without it.
pub const FIRST_SUSPECT: &str = "decode_split";

/// A fault that has not come back in this much work is not reproduced: a race that spoils 3% of
/// runs, or 0.2% of steps, seldom hides for so long.
const PATIENCE_RUNS: u32 = 100;
const PATIENCE_STEPS: u64 = 2000;

/// A pass is this many times the steps that a failure has taken, and never fewer than the least,
/// since two or three failures say little of a rate.
const STEPS_PER_FAILURE_TIMES: u64 = 10;
const LEAST_STEPS: u64 = 600;

/// A pass, when the fault has come every time and at the same place.
const LEAST_RUNS: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// A GPU's reset can fail, so each loss is a risk.
    pub device_losses: u32,
    pub time: Duration,
}

impl Default for Budget {
    fn default() -> Self {
        Self { device_losses: 8, time: Duration::from_secs(15 * 60) }
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    /// See [`Case::suspects`].
    pub suspects: Vec<&'static str>,
    /// How many of the failing batch's requests were clients'.
    pub requests: usize,
    /// Turns off one kernel at a time. For slowness, which turning many off would itself cause.
    pub singly: bool,
    pub budget: Budget,
}

impl Case {
    /// The kernels that were on, likeliest first. Each comes before the one that it builds on, so
    /// that the narrowest to explain a fault is the one named.
    pub fn suspects(device: &Device, flags: &Flags) -> Vec<&'static str> {
        let can_run = |variant: &&Variant| flags.allow(variant) && device.lacks(variant).is_none();
        let mut on: Vec<_> = device.backend.tuned().iter().filter(can_run).collect();
        on.sort_by_key(|v| (v.builds_on.unwrap_or(v.name) != FIRST_SUSPECT, v.builds_on.is_none()));
        on.iter().map(|variant| variant.name).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    Batch,
    /// One of the batch's requests, by its index.
    Alone(usize),
    /// Other tokens, in the batch's shape or at the length of one of its requests.
    Control(Option<usize>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    pub work: Work,
    /// In the order of the suspects.
    pub off: Vec<&'static str>,
}

/// How one run of a trial went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub steps: u64,
    pub took: Duration,
    /// Where or how it failed, as any number. A fault that is not a race gives the same each time.
    pub failure: Option<u64>,
    pub device_lost: bool,
}

#[derive(Clone, Debug)]
pub struct Tally {
    pub trial: Trial,
    pub runs: u32,
    pub steps: u64,
    pub failures: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It fails unless all of these are off. There is nearly always one.
    Kernel(Vec<&'static str>),
    Node,
    Request(usize),
    NotReproduced,
    /// It was reproduced, but the budget ran out or no one cause explains it.
    Unexplained,
}

pub struct Planner {
    case: Case,
    /// So many of the first suspects are tried before all are.
    likeliest: usize,
    tallies: Vec<Tally>,
    device_losses: u32,
    spent: Duration,
}

impl Planner {
    pub fn new(case: Case) -> Self {
        let likeliest =
            case.suspects.iter().position(|&name| name == FIRST_SUSPECT).map_or(0, |i| i + 1);
        Self { case, likeliest, tallies: Vec::new(), device_losses: 0, spent: Duration::ZERO }
    }

    /// Puts the suspects in the order that the evidence suggests, and gives that order if it is a
    /// new one. Once a kernel has been turned off it is too late, since trials would be thrown away.
    pub fn heed(&mut self, backend: BackendKind, clues: &Clues) -> Option<&[&'static str]> {
        let (before, rank) = (self.case.suspects.clone(), |name: &&str| clues.rank(backend, name));
        if self.tallies.iter().all(|tally| tally.trial.off.is_empty()) {
            self.case.suspects.sort_by_key(rank);
            let best = before.iter().map(rank).min().filter(|&best| best <= clues.named.len());
            self.likeliest = before.iter().filter(|name| Some(rank(name)) == best).count();
        }
        (self.case.suspects != before).then_some(&self.case.suspects)
    }

    pub fn tallies(&self) -> &[Tally] {
        &self.tallies
    }

    pub fn record(&mut self, trial: Trial, outcome: Outcome) {
        self.device_losses += u32::from(outcome.device_lost);
        self.spent += outcome.took;
        let known = self.tallies.iter().position(|tally| tally.trial == trial);
        let index = known.unwrap_or_else(|| {
            self.tallies.push(Tally { trial, runs: 0, steps: 0, failures: Vec::new() });
            self.tallies.len() - 1
        });
        let tally = &mut self.tallies[index];
        tally.runs += 1;
        tally.steps += outcome.steps;
        tally.failures.extend(outcome.failure);
    }

    /// The verdict, or else the trial that must run first.
    pub fn verdict(&self) -> Result<Verdict, Trial> {
        let Budget { device_losses, time } = self.case.budget;
        match self.argue() {
            Err(_) if self.device_losses >= device_losses || self.spent >= time => {
                let reproduced = self.failing().next().is_some();
                Ok(if reproduced { Verdict::Unexplained } else { Verdict::NotReproduced })
            }
            open_or_closed => open_or_closed,
        }
    }

    fn argue(&self) -> Result<Verdict, Trial> {
        if !self.reproduced()? {
            return Ok(Verdict::NotReproduced);
        }
        let suspects = &self.case.suspects;
        if self.case.singly {
            for &kernel in suspects {
                if !self.fails(Work::Batch, &[kernel], 2)? {
                    return Ok(Verdict::Kernel(vec![kernel]));
                }
            }
            return Ok(Verdict::Node);
        }
        let likeliest = self.likeliest;
        if !self.fails(Work::Batch, &suspects[..likeliest], 1)? {
            self.bisect(0, likeliest)
        } else if !self.fails(Work::Batch, suspects, 1)? {
            self.bisect(likeliest, suspects.len())
        } else {
            self.beyond_kernels()
        }
    }

    /// It is made to fail twice, to learn its rate and whether it is a race.
    fn reproduced(&self) -> Result<bool, Trial> {
        let trial = Trial { work: Work::Batch, off: Vec::new() };
        match self.tally(&trial) {
            Some(tally) if tally.failures.len() >= 2 => Ok(true),
            // Slowness that comes and goes is the host's doing, and no race to wait for.
            Some(tally) if self.case.singly && tally.runs > tally.failures.len() as u32 => {
                Ok(false)
            }
            Some(tally) if tally.runs >= PATIENCE_RUNS && tally.steps >= PATIENCE_STEPS => {
                Ok(!tally.failures.is_empty())
            }
            _ => Err(trial),
        }
    }

    /// The batch fails with the first `failing` suspects off, and passes with the first `passing`.
    fn bisect(&self, mut failing: usize, mut passing: usize) -> Result<Verdict, Trial> {
        let (suspects, mut guilty) = (&self.case.suspects, Vec::new());
        while passing > 0 {
            while passing - failing > 1 {
                // A pass costs no device, so the cut leans towards one.
                let middle = passing - ((passing - failing) * 2 / 5).max(1);
                match self.fails(Work::Batch, &[&suspects[..middle], &guilty].concat(), 1)? {
                    true => failing = middle,
                    false => passing = middle,
                }
            }
            (failing, passing) = (0, passing - 1);
            guilty.insert(0, suspects[passing]);
            // This is the plan that will serve. If it fails, a second kernel is at fault too.
            if !self.fails(Work::Batch, &guilty, 2)? {
                return Ok(Verdict::Kernel(guilty));
            }
        }
        Ok(Verdict::Unexplained)
    }

    /// Requests are tried one by one, since a pass costs no device; the newest is the likeliest.
    fn beyond_kernels(&self) -> Result<Verdict, Trial> {
        let (all, requests) = (&self.case.suspects, self.case.requests);
        if requests == 0 || self.fails(Work::Control(None), all, 1)? {
            return Ok(Verdict::Node);
        }
        for index in (0..requests).rev() {
            if self.fails(Work::Alone(index), all, 1)? {
                let control_fails = self.fails(Work::Control(Some(index)), all, 1)?;
                return Ok(if control_fails { Verdict::Node } else { Verdict::Request(index) });
            }
        }
        Ok(Verdict::Unexplained)
    }

    /// One failure settles it. A pass takes enough repeats for the rate seen, times `care`.
    fn fails(&self, work: Work, off: &[&'static str], care: u32) -> Result<bool, Trial> {
        let trial = Trial { work, off: off.to_vec() };
        let enough = |tally: &Tally| {
            tally.runs >= care * LEAST_RUNS && tally.steps >= u64::from(care) * self.steps_to_pass()
        };
        match self.tally(&trial) {
            Some(tally) if !tally.failures.is_empty() => Ok(true),
            Some(tally) if enough(tally) => Ok(false),
            _ => Err(trial),
        }
    }

    fn steps_to_pass(&self) -> u64 {
        let never_varies = |tally: &Tally| {
            tally.failures.len() == tally.runs as usize
                && tally.failures.iter().all(|&mark| mark == tally.failures[0])
        };
        if self.failing().all(never_varies) {
            return 0;
        }
        let steps: u64 = self.failing().map(|tally| tally.steps).sum();
        let failures: usize = self.failing().map(|tally| tally.failures.len()).sum();
        LEAST_STEPS.max(STEPS_PER_FAILURE_TIMES * steps / failures as u64)
    }

    fn failing(&self) -> impl Iterator<Item = &Tally> {
        self.tallies.iter().filter(|tally| !tally.failures.is_empty())
    }

    fn tally(&self, trial: &Trial) -> Option<&Tally> {
        self.tallies.iter().find(|tally| tally.trial == *trial)
    }
}
