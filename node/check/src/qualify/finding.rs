//! What was found of one kernel, and whether that is good enough to turn it on or off.

use lazaret_backend::{Flags, PlanHash, Role};
use serde::{Serialize, Serializer};

use super::Stop;
use super::gate::Ruling;
use super::samples::Speed;
use crate::canary::Comparison;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    pub kernel: String,
    pub on: Side,
    pub off: Side,
    /// How deep the plans were held to the CPU, and how deep they ran.
    pub reference_depth: usize,
    pub depth: usize,
    /// Why they could not be held to the CPU.
    pub no_reference: Option<String>,
    /// On from off, on the canaries that only a GPU runs.
    pub deep_gap: Option<Comparison>,
    pub speeds: Vec<Speed>,
}

/// The plan with the kernel on, or with it off.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Side {
    #[serde(serialize_with = "as_text")]
    pub plan: Option<PlanHash>,
    /// Of the kernel and those that build on it, in one short request.
    pub dispatches: Option<u64>,
    pub fault: Option<String>,
    pub numerics: Option<Numerics>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Numerics {
    pub repeats: usize,
    pub repeats_agreeing: usize,
    pub generated: Option<Comparison>,
    pub prompt: Option<Comparison>,
    pub free_answers: usize,
    pub loops: usize,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    /// Something could not be measured, and what is missing never passes.
    Inconclusive,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Judgement {
    pub verdict: Verdict,
    /// Each begins with one word and a colon.
    pub reasons: Vec<String>,
}

impl Side {
    pub(super) fn ran(&mut self, plan: PlanHash, dispatches: Option<u64>) {
        (self.plan, self.dispatches) = (Some(plan), dispatches);
    }
}

impl Finding {
    pub(super) fn new(kernel: &str) -> Self {
        Self { kernel: kernel.to_owned(), ..Self::default() }
    }

    pub(super) fn side_mut(&mut self, side: usize) -> &mut Side {
        if side == 0 { &mut self.on } else { &mut self.off }
    }

    /// Enters a fault under the plan that had it.
    pub(super) fn record<T, H>(
        &mut self,
        plans: &[Flags; 2],
        outcome: Result<T, Stop<H>>,
    ) -> Result<Option<T>, H> {
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(Stop::Halt(halt)) => return Err(halt),
            Err(Stop::Fault(flags, fault)) => {
                self.side_mut(usize::from(flags != plans[0])).fault = Some(fault);
            }
        }
        Ok(None)
    }

    pub(super) fn has_faults(&self) -> bool {
        self.on.fault.is_some() || self.off.fault.is_some()
    }

    /// Whether the plan does without the kernel even when it is on.
    pub fn is_unused(&self) -> bool {
        self.on.dispatches == Some(0)
    }

    /// Tokens a second with the kernel set so, over those with it set the other way, in the role
    /// where that is least.
    pub fn speed_ratio(&self, on: bool) -> Option<f64> {
        let ratios = self.speeds.iter().map(|s| if on { s.ratio } else { 1.0 / s.ratio });
        ratios.min_by(f64::total_cmp)
    }

    /// On setting the kernel so. Off is often what a fleet needs most, so its speed is not judged.
    pub fn judge(&self, on: bool) -> Judgement {
        let mut found = self.flaws(if on { &self.on } else { &self.off });
        if on && self.is_unused() {
            let why = "unused: this model's plan never dispatches it here: see `lazaret plan`";
            found.push((Verdict::Refused, why.into()));
        }
        if !on && let Some(count @ 1..) = self.off.dispatches {
            found.push((Verdict::Refused, format!("wrong: it was dispatched {count} times")));
        }
        if on && self.on.fault.is_none() && self.off.fault.is_some() {
            let why = "untimed: the plan without it faults, so there is no speed to compare";
            found.push((Verdict::Inconclusive, why.into()));
        }
        found.extend(self.speeds.iter().filter(|_| on).flat_map(losses));
        let verdict = found.iter().map(|(verdict, _)| *verdict).max().unwrap_or(Verdict::Passed);
        found.retain(|(other, _)| *other == verdict);
        Judgement { verdict, reasons: found.into_iter().map(|(_, reason)| reason).collect() }
    }

    fn flaws(&self, side: &Side) -> Vec<(Verdict, String)> {
        let fault = side.fault.iter().map(|fault| (Verdict::Refused, format!("faults: {fault}")));
        let mut found: Vec<_> = fault.collect();
        let Some(numerics) = &side.numerics else { return found };
        let (repeats, odd) = (numerics.repeats, numerics.repeats - numerics.repeats_agreeing);
        if odd > 0 {
            let why = format!("racy: {odd} of {repeats} repeats gave another answer");
            found.push((Verdict::Refused, why));
        }
        for (role, comparison) in [("generated", numerics.generated), ("prompt", numerics.prompt)] {
            if let Some(Comparison { closeness, limit, .. }) = comparison.filter(|c| !c.is_within())
            {
                let how = format!("a KL of {:.5}, where {limit:.5} is allowed", closeness.kl);
                found.push((Verdict::Refused, format!("wrong: {role} tokens have {how}")));
            }
        }
        if let Some(why) = &self.no_reference {
            found.push((Verdict::Inconclusive, format!("unjudged: the CPU has no answers: {why}")));
        }
        found
    }
}

pub(super) fn role_name(role: Role) -> &'static str {
    match role {
        Role::Generated => "decode",
        Role::Prompt => "prefill",
    }
}

fn losses(speed: &Speed) -> Vec<(Verdict, String)> {
    let (role, mut found) = (role_name(speed.role), Vec::new());
    if speed.slower == Ruling::Refuse {
        let why = format!("slower: {role} has {:.2} times the speed without it", speed.ratio);
        found.push((Verdict::Refused, why));
    }
    for at in speed.depths.iter().filter(|depth| depth.cliff == Ruling::Refuse) {
        let (depth, rise) = (at.depth, 100.0 * at.cliff_on.unwrap_or_default());
        let why = format!("cliff: {role} takes {rise:.0}% longer past {depth} tokens");
        found.push((Verdict::Refused, why));
    }
    let mut rulings = speed.depths.iter().map(|depth| depth.cliff).chain([speed.slower]);
    if rulings.any(|ruling| ruling == Ruling::Unclear) {
        let why = format!("noisy: {} rounds could not tell whether {role} loses", speed.rounds);
        found.push((Verdict::Inconclusive, format!("{why}: try on a quieter machine")));
    }
    found
}

fn as_text<S: Serializer>(plan: &Option<PlanHash>, serializer: S) -> Result<S::Ok, S::Error> {
    plan.map(|plan| plan.to_string()).serialize(serializer)
}
