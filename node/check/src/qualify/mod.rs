//! Qualifying a kernel: a plan with it against the same plan without.
//!
//! `lazaret check` and a running node share this code. Each is a [`Subject`], which runs ordinary
//! requests and says how long their steps took. Nothing in here reads a clock.

mod finding;
mod gate;
mod numerics;
mod samples;
mod speed;
mod table;

use std::collections::BTreeMap;

pub use finding::{Finding, Judgement, Verdict};
use lazaret_backend::{BackendKind, Flags, PlanHash, Role, Stage};
use lazaret_engine::{Request, StepTime};
pub use speed::Traffic;

use crate::canary::{Answers, Canaries, Referee};

/// The context that reaches every depth at which a kernel is tried.
pub const FULL_CONTEXT: usize = 8192 + 576;

/// With less there is no boundary to cross.
pub const LEAST_CONTEXT: usize = 160;

/// An engine that can be tried under any flags.
pub trait Subject: Referee {
    /// Runs requests to their end with nothing beside them. The prefix cache outlasts a change of
    /// flags. The inner error is a fault, after which the subject is fit to run again.
    fn run(
        &mut self,
        flags: &Flags,
        requests: Vec<Request>,
    ) -> impl Future<Output = Result<Result<Run, String>, Self::Halt>> + Send;

    /// A cache salt that nothing has had.
    fn salt(&mut self) -> Vec<u8>;

    /// Tells whoever is waiting what is being done.
    fn announce(&mut self, doing: String);
}

pub struct Run {
    pub plan: PlanHash,
    /// The scores of a request's prompt, or else its tokens.
    pub answers: Answers,
    pub steps: Vec<StepTime>,
    /// By the keys of [`lazaret_backend::Usage`].
    pub dispatches: BTreeMap<String, u64>,
}

/// What the work is cut to.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub backend: BackendKind,
    pub vocab: usize,
    /// At least [`LEAST_CONTEXT`].
    pub context: usize,
    /// A real GPU, on which depth is cheap.
    pub hardware: bool,
}

impl Setting {
    pub fn canaries(&self) -> Canaries {
        Canaries::new(self.vocab, self.context, self.hardware).with_enough_tokens()
    }
}

/// Qualifies one kernel after another, and runs what they have in common once.
pub struct Examiner<'a, S> {
    subject: &'a mut S,
    setting: Setting,
    canaries: Canaries,
    sheets: Vec<numerics::Sheet>,
    /// Under this the canaries' text is in the cache, if only well enough to be timed on.
    warm_salt: Option<Vec<u8>>,
}

/// Why a kernel's examination ends early.
enum Stop<H> {
    Fault(Flags, String),
    Halt(H),
}

impl<'a, S: Subject> Examiner<'a, S> {
    pub fn new(subject: &'a mut S, setting: Setting) -> Self {
        Self { subject, setting, canaries: setting.canaries(), sheets: Vec::new(), warm_salt: None }
    }

    /// `kernel` is a tuned variant, and `flags` say what the others are. With `traffic`, only the
    /// speed is measured, on that.
    pub async fn examine(
        &mut self,
        flags: &Flags,
        kernel: &str,
        traffic: Option<Traffic>,
    ) -> Result<Finding, S::Halt> {
        let plans = [true, false].map(|on| {
            let mut flags = flags.clone();
            // What the registry lacks may still be part of a name to a llama-server.
            flags.set(kernel, on).unwrap_or_else(|_| flags.set_substring(kernel, on));
            flags
        });
        let mut finding = Finding::new(kernel);
        self.subject.announce(format!("{kernel}: whether it runs"));
        for (side, flags) in plans.iter().enumerate() {
            let sat = self.sit(flags, side, traffic.is_none(), &mut finding).await;
            finding.record(&plans, sat)?;
            if finding.is_unused() {
                return Ok(finding);
            }
        }
        if !finding.has_faults() {
            self.subject.announce(format!("{kernel}: speed, on and off in turn"));
            let timed = self.time(&plans, &self.roles(kernel), traffic).await;
            finding.speeds = finding.record(&plans, timed)?.unwrap_or_default();
        }
        if traffic.is_none() {
            self.subject.announce(format!("{kernel}: comparing with the CPU"));
            self.mark(&mut finding).await?;
        }
        Ok(finding)
    }

    /// Runs one of the two plans by itself.
    async fn sit(
        &mut self,
        flags: &Flags,
        side: usize,
        in_full: bool,
        finding: &mut Finding,
    ) -> Result<(), Stop<S::Halt>> {
        let salt = self.subject.salt();
        let run = self.run(flags, vec![self.canaries.like(16, 4)], &salt).await?;
        let counts = |(key, _): &(&String, &u64)| {
            let name = key.split(' ').next().unwrap_or_default();
            let base = self.setting.backend.variant(name).and_then(|variant| variant.builds_on);
            name == finding.kernel || base == Some(&finding.kernel)
        };
        let dispatches = run.dispatches.iter().filter(counts).map(|(_, count)| count).sum();
        finding.side_mut(side).ran(run.plan, self.is_native().then_some(dispatches));
        if in_full && !finding.is_unused() && self.sheet(run.plan).is_none() {
            let name = format!("{}={}", finding.kernel, ["on", "off"][side]);
            let sheet = self.fill_sheet(flags, &name).await?;
            self.sheets.push(sheet);
        }
        Ok(())
    }

    fn roles(&self, kernel: &str) -> Vec<Role> {
        let variant = self.setting.backend.variant(kernel);
        let stages = variant.map_or(&[Stage::Generated][..], |variant| variant.stages);
        let roles = [Role::Generated, Role::Prompt].into_iter();
        roles.filter(|&role| stages.contains(&role.into())).collect()
    }

    async fn run(
        &mut self,
        flags: &Flags,
        mut requests: Vec<Request>,
        salt: &[u8],
    ) -> Result<Run, Stop<S::Halt>> {
        requests.iter_mut().for_each(|request| request.cache_salt = salt.to_vec());
        let later = if self.is_native() { Vec::new() } else { requests.split_off(1) };
        let fault = |fault| Stop::Fault(flags.clone(), fault);
        let mut run =
            self.subject.run(flags, requests).await.map_err(Stop::Halt)?.map_err(fault)?;
        for request in later {
            let next = self.subject.run(flags, vec![request]).await.map_err(Stop::Halt)?;
            let Run { answers, steps, .. } = next.map_err(fault)?;
            run.answers.extend(answers);
            run.steps.extend(steps);
        }
        Ok(run)
    }

    /// A llama-server counts no dispatches, scores no prompts, and gives other bits in a batch.
    fn is_native(&self) -> bool {
        self.setting.backend.keeps_bits()
    }

    /// Brings the text into the cache in pieces, between which a node's clients can have a turn.
    async fn warm(&mut self, flags: &Flags, depth: usize) -> Result<Vec<u8>, Stop<S::Halt>> {
        let (salt, piece) = (self.subject.salt(), self.chunk());
        for end in (piece..=depth).step_by(piece) {
            self.run(flags, vec![self.canaries.like(end, 1)], &salt).await?;
        }
        self.warm_salt = Some(salt.clone());
        Ok(salt)
    }

    /// The rows of a prompt that fill the device and keep nobody waiting.
    fn chunk(&self) -> usize {
        if self.setting.hardware && self.setting.context > 1024 { 512 } else { 64 }
    }
}
