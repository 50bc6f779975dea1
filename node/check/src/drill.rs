//! Drills: a back end that misbehaves on purpose.
//!
//! The real step always runs to its end first, so a drill never harms a device. Only what the
//! engine is told of the step is changed, so everything above the back end is the real path.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::mpsc::Receiver;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lazaret_backend::{
    Backend, Device, Fault, Flags, Input, Limits, Output, Plan, Sampled, Sampling, Slot, Stage,
    Step, TokenId, Usage, Witness,
};
use serde::{Deserialize, Serialize};

use crate::TestClock;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mischief {
    DeviceLost,
    Hang,
    Crash,
    Nan,
    /// Log-probabilities are out by up to this many nats, differently each time.
    Drift(f64),
    /// A step takes this many times as long.
    Slow(f64),
}

/// It fires on a share of the steps that meet all of its conditions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drill {
    pub mischief: Mischief,
    pub kernel: Option<String>,
    pub rate: f64,
    pub past_depth: usize,
    pub min_batch: usize,
    pub on_token: Option<TokenId>,
}

impl Drill {
    /// All but the token, which for a row that is fed back is not known until the step before ends.
    fn applies(&self, step: &Step, plan: &Plan) -> bool {
        let head = (step.outputs() > 0).then_some(Stage::Head);
        let runs = |name: &str| {
            let stages = head.into_iter().chain([step.role.into()]);
            let mut variants = stages.flat_map(|stage| plan.bindings(stage)).map(|b| b.variant);
            variants.any(|variant| variant.name == name || variant.builds_on == Some(name))
        };
        step.spans.len() >= self.min_batch
            && step.spans.iter().any(|span| span.end() > self.past_depth)
            && self.kernel.as_deref().is_none_or(runs)
    }
}

impl fmt::Display for Drill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mischief {
            Mischief::DeviceLost => write!(f, "device-lost")?,
            Mischief::Hang => write!(f, "hang")?,
            Mischief::Crash => write!(f, "crash")?,
            Mischief::Nan => write!(f, "nan")?,
            Mischief::Drift(by) => write!(f, "drift --by {by}")?,
            Mischief::Slow(by) => write!(f, "slow --by {by}")?,
        }
        let options = [
            self.kernel.as_ref().map(|kernel| format!("kernel {kernel}")),
            (self.rate < 1.0).then(|| format!("rate {}", self.rate)),
            (self.past_depth > 0).then(|| format!("past-depth {}", self.past_depth)),
            (self.min_batch > 0).then(|| format!("min-batch {}", self.min_batch)),
            self.on_token.map(|token| format!("on-token {}", token.0)),
        ];
        options.iter().flatten().try_for_each(|option| write!(f, " --{option}"))
    }
}

/// A step that has not been collected.
struct Pending {
    submitted: Instant,
    /// By the test clock, if there is one.
    cost: Option<Duration>,
    drills: Vec<Drill>,
    /// Each span's slot, and what it reads.
    inputs: Vec<(Slot, Input)>,
}

pub struct Drilled {
    inner: Box<dyn Backend>,
    /// Each list replaces the one before.
    orders: Receiver<Vec<Drill>>,
    drills: Vec<Drill>,
    pending: VecDeque<Pending>,
    drawn: BTreeMap<Slot, TokenId>,
    last_collected: Instant,
    dice: Sampling,
    throws: usize,
    /// With the flags that are bound, which its times depend on.
    clock: Option<(TestClock, Flags)>,
}

impl Drilled {
    pub fn new(inner: Box<dyn Backend>, orders: Receiver<Vec<Drill>>, seed: u64) -> Self {
        Self {
            inner,
            orders,
            drills: Vec::new(),
            pending: VecDeque::new(),
            drawn: BTreeMap::new(),
            last_collected: Instant::now(),
            dice: Sampling { seed, ..Sampling::GREEDY },
            throws: 0,
            clock: None,
        }
    }

    /// Makes steps move `clock`, and slowness move it further in place of taking real time.
    pub fn with_clock(self, clock: TestClock, flags: Flags) -> Self {
        Self { clock: Some((clock, flags)), ..self }
    }

    /// From 0 up to 1.
    fn throw(&mut self) -> f64 {
        self.throws += 1;
        (self.dice.random_bits(self.throws) >> 11) as f64 / (1_u64 << 53) as f64
    }

    fn reads(&self, step: &Pending, token: TokenId) -> bool {
        step.inputs.iter().any(|(slot, input)| match input {
            Input::Tokens(tokens) => tokens.contains(&token),
            Input::Drawn => self.drawn.get(slot) == Some(&token),
        })
    }

    /// Lets the device finish, so that the process does not end under a step.
    fn finish_steps(&mut self, limit: Duration) {
        while self.pending.pop_front().is_some() && self.inner.collect(limit).is_ok() {}
    }

    fn drift(&mut self, sampled: &mut Sampled, by: f64) {
        let top = sampled.top.iter_mut().map(|(_, logprob)| logprob);
        for logprob in top.chain([&mut sampled.logprob]) {
            *logprob -= (by * self.throw()) as f32;
        }
    }
}

impl Backend for Drilled {
    fn device(&self) -> &Device {
        self.inner.device()
    }

    fn limits(&self) -> Limits {
        self.inner.limits()
    }

    fn plan(&self) -> &Plan {
        self.inner.plan()
    }

    fn set_flags(&mut self, flags: &Flags) -> Result<(), Fault> {
        self.clock.iter_mut().for_each(|(_, bound)| bound.clone_from(flags));
        self.inner.set_flags(flags)
    }

    fn warm_up(&mut self) -> Result<(), Fault> {
        self.inner.warm_up()
    }

    fn submit(&mut self, step: &Step) -> Result<(), Fault> {
        if let Some(drills) = self.orders.try_iter().last() {
            self.drills = drills;
        }
        let applying = self.drills.iter().filter(|drill| drill.applies(step, self.inner.plan()));
        let drills = applying.cloned().collect();
        let inputs = match self.drills.iter().any(|drill| drill.on_token.is_some()) {
            true => step.spans.iter().map(|span| (span.slot, span.input.clone())).collect(),
            false => Vec::new(),
        };
        let backend = self.inner.device().backend;
        let cost = self.clock.as_ref().map(|(_, flags)| TestClock::cost(step, backend, flags));
        let submitted = Instant::now();
        self.inner.submit(step)?;
        self.pending.push_back(Pending { submitted, cost, drills, inputs });
        Ok(())
    }

    fn collect(&mut self, limit: Duration) -> Result<Vec<Output>, Fault> {
        let mut outputs = self.inner.collect(limit)?;
        let Some(mut step) = self.pending.pop_front() else { return Ok(outputs) };
        for drill in &step.drills {
            let reads = drill.on_token.is_none_or(|token| self.reads(&step, token));
            if !reads || self.throw() >= drill.rate {
                continue;
            }
            if matches!(drill.mischief, Mischief::DeviceLost | Mischief::Hang | Mischief::Crash) {
                self.finish_steps(limit);
            }
            match drill.mischief {
                Mischief::DeviceLost => return Err(Fault::DeviceLost("by a drill".into())),
                Mischief::Hang => {
                    sleep(limit);
                    return Err(Fault::Hang(limit));
                }
                Mischief::Crash => std::process::abort(),
                Mischief::Nan => outputs.fill(Output::NotFinite),
                Mischief::Drift(by) => {
                    for output in &mut outputs {
                        if let Output::Token(sampled) = output {
                            self.drift(sampled, by);
                        }
                    }
                }
                Mischief::Slow(by) if step.cost.is_some() => {
                    step.cost = step.cost.map(|cost| cost.mul_f64(by).min(limit / 2));
                }
                Mischief::Slow(by) => {
                    let took = step.submitted.max(self.last_collected).elapsed();
                    // A slow step is not a hang.
                    sleep(took.mul_f64(by - 1.0).min(limit / 2));
                }
            }
        }
        for ((slot, _), output) in step.inputs.iter().zip(&outputs) {
            if let Output::Token(sampled) = output {
                self.drawn.insert(*slot, sampled.token);
            }
        }
        if let Some(((clock, _), cost)) = self.clock.as_ref().zip(step.cost) {
            clock.advance(cost);
        }
        self.last_collected = Instant::now();
        Ok(outputs)
    }

    fn take_usage(&mut self) -> BTreeMap<String, Usage> {
        self.inner.take_usage()
    }

    fn set_profiling(&mut self, on: bool) {
        self.inner.set_profiling(on);
    }

    fn set_witness(&mut self, witness: Option<Witness>) {
        self.inner.set_witness(witness);
    }
}
