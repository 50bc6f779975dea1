//! An open incident's experiment: the failing requests, held in memory only, and the planner.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use lazaret_backend::{Flags, PlanHash, TokenId};
use lazaret_check::blame::{Budget, Case, Clues, Planner, Trial, Work};
use lazaret_check::canary::{Canaries, forced};
use lazaret_engine::Request;
use lazaret_proto::{Experiment, Fault, FaultKind, Incident};

use crate::session::Session;

/// A request is run again from this many tokens before the fault to as many after.
const WINDOW: usize = 16;

/// A race may never show when dispatches are kept apart, and such runs are slow.
const TRACES: u32 = 3;

const CONTROL_LETTERS: usize = 8;

/// What a coordinator has against a node.
pub(crate) enum Charge {
    /// The request's id, and the request.
    WrongAnswer(String, Box<Request>),
    SlowerBy(f64),
}

/// What makes a run a failure, besides any fault of the engine's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Symptom {
    None,
    /// The work ends with the canaries. They, and the requests before them, must give the same
    /// answers each time.
    WrongAnswers,
    StepsLongerThan(Duration),
}

pub(crate) struct Inquiry {
    pub planner: Planner,
    pub symptom: Symptom,
    /// Of the fault.
    pub detail: String,
    pub suspects: Vec<&'static str>,
    /// Those at the fault.
    flags: Flags,
    /// Clients' requests, then the node's own.
    batch: Vec<Request>,
    /// Of clients' requests.
    pub request_ids: Vec<String>,
    control_letters: Vec<TokenId>,
    /// What clients' requests first came to under each plan.
    pub answers: HashMap<(PlanHash, Work), u64>,
    /// The time of a generating step on the failing batch, by which kernels were off.
    pub step_times: HashMap<Vec<&'static str>, Duration>,
    /// After a wrong answer, the safe plan serves only once it has passed the canaries.
    pub vetted: bool,
    pub clues: Clues,
    /// How many more runs may go one dispatch at a time.
    pub traces_left: u32,
    pub faults: u32,
}

impl Inquiry {
    pub fn open(
        fault: &Fault,
        charge: Option<Charge>,
        session: &Session,
        canaries: &Canaries,
        vocab: usize,
        pace: Option<Duration>,
    ) -> (Self, Incident) {
        let (mut request_ids, running) = session.batch();
        let incident = Incident {
            fault: fault.kind().name().into(),
            detail: fault.detail.clone(),
            opened_unix_millis: fault.unix_millis,
            plan_hash: session.ready.plan_hash.to_string(),
            device_class: session.ready.device.class.clone(),
            evidence: evidence(session, &running),
            requests_running: request_ids.clone(),
            ..Incident::default()
        };
        let step_time = session.step_time(usize::MAX);
        let own = canaries.requests();
        let (symptom, batch) = match (charge, fault.kind()) {
            (Some(Charge::WrongAnswer(id, request)), _) => {
                request_ids = vec![id];
                (Symptom::WrongAnswers, [&[*request], own].concat())
            }
            (Some(Charge::SlowerBy(times)), _) => {
                request_ids.clear();
                // Half way, as a ratio, between this node and its class.
                let limit = pace.map_or(Duration::MAX, |pace| pace.div_f64(times.sqrt()));
                (Symptom::StepsLongerThan(limit), vec![canaries.pacer()])
            }
            (None, FaultKind::WrongAnswer) => {
                request_ids.clear();
                (Symptom::WrongAnswers, own.to_vec())
            }
            (None, _) if running.is_empty() => (Symptom::None, own[..1].to_vec()),
            (None, _) => (Symptom::None, running.into_iter().map(around_the_fault).collect()),
        };
        let suspects = Case::suspects(&session.ready.device, &session.flags);
        let case = Case {
            suspects: suspects.clone(),
            requests: request_ids.len(),
            singly: matches!(symptom, Symptom::StepsLongerThan(_)),
            budget: Budget::default(),
        };
        let inquiry = Self {
            planner: Planner::new(case),
            symptom,
            detail: fault.detail.clone(),
            suspects,
            flags: session.flags.clone(),
            control_letters: unused_tokens(&batch[..request_ids.len()], vocab),
            batch,
            request_ids,
            answers: HashMap::new(),
            step_times: step_time.map(|time| (Vec::new(), time)).into_iter().collect(),
            vetted: symptom != Symptom::WrongAnswers,
            clues: Clues::default(),
            traces_left: TRACES,
            faults: 1,
        };
        (inquiry, incident)
    }

    pub fn flags_for(&self, trial: &Trial) -> Flags {
        let mut flags = self.flags.clone();
        // Suspects are tuned variants, which can all be turned off.
        trial.off.iter().for_each(|kernel| drop(flags.set(kernel, false)));
        flags
    }

    /// The requests of a run, and how many of the first are clients' or stand in for theirs.
    pub fn requests_for(&self, work: Work) -> (Vec<Request>, usize) {
        let (clients, own) = self.batch.split_at(self.request_ids.len());
        let control = |request| self.control(request);
        let (first, own): (Vec<_>, _) = match work {
            Work::Batch => (clients.to_vec(), own),
            Work::Control(None) => (clients.iter().map(control).collect(), own),
            Work::Alone(index) => (vec![clients[index].clone()], &[]),
            Work::Control(Some(index)) => (vec![control(&clients[index])], &[]),
        };
        ([&first, own].concat(), first.len())
    }

    /// The same lengths, in tokens that the failing batch did not have.
    fn control(&self, like: &Request) -> Request {
        let mut control = forced(&self.control_letters, like.prompt.len(), like.max_tokens);
        control.generated = vec![self.control_letters[0]; like.generated.len()];
        control.sampling.frequency_penalty = 0.0;
        control
    }

    pub fn describe(&self, work: Work) -> String {
        match work {
            Work::Batch if self.request_ids.is_empty() => "the canaries".into(),
            Work::Batch => "the failing batch".into(),
            Work::Alone(index) => format!("request {} alone", self.request_ids[index]),
            Work::Control(None) => "control prompts in the batch's shape".into(),
            Work::Control(Some(index)) => {
                format!("a control prompt as long as request {}", self.request_ids[index])
            }
        }
    }

    pub fn experiments(&self) -> Vec<Experiment> {
        let tallies = self.planner.tallies().iter();
        let experiments = tallies.map(|tally| Experiment {
            work: self.describe(tally.trial.work),
            kernels_off: tally.trial.off.iter().map(|&name| name.to_owned()).collect(),
            runs: tally.runs,
            failures: tally.failures.len() as u32,
            steps: tally.steps,
        });
        experiments.collect()
    }

    pub fn speed_cost(&self, off: &[&'static str]) -> Option<f64> {
        let (with, without) = (self.step_times.get(&[][..])?, self.step_times.get(off)?);
        Some(1.0 - with.div_duration_f64(*without)).filter(|cost| cost.is_finite())
    }
}

fn around_the_fault(mut request: Request) -> Request {
    let drawn = request.generated.len();
    request.max_tokens = request.max_tokens.min(drawn + WINDOW);
    request.generated.truncate(drawn.saturating_sub(WINDOW));
    request
}

/// At least one, even if the requests have used the whole vocabulary.
fn unused_tokens(requests: &[Request], vocab: usize) -> Vec<TokenId> {
    let used: HashSet<_> =
        requests.iter().flat_map(|r| r.prompt.iter().chain(&r.generated)).collect();
    let middle = TokenId(vocab as u32 / 2);
    let all = (middle.0..vocab as u32).chain(0..middle.0).map(TokenId);
    let unused: Vec<_> = all.filter(|token| !used.contains(token)).take(CONTROL_LETTERS).collect();
    if unused.is_empty() { vec![middle] } else { unused }
}

/// Only what is named here enters an incident. An engine's log does not: a driver may print anything.
fn evidence(session: &Session, running: &[Request]) -> BTreeMap<String, String> {
    let (device, system) = (&session.ready.device, rustix::system::uname());
    let lengths = running.iter().map(|r| format!("{}+{}", r.prompt.len(), r.generated.len()));
    let capacity = session.ready.limits.capacity;
    let facts = [
        ("version", env!("CARGO_PKG_VERSION").to_owned()),
        ("build", session.ready.build.clone()),
        (
            "system",
            [system.sysname(), system.release(), system.machine()]
                .map(|s| s.to_string_lossy())
                .join(" "),
        ),
        ("device", format!("{} ({})", device.id, device.name)),
        ("constants", device.constants.clone()),
        ("kernels_on", Case::suspects(device, &session.flags).join(" ")),
        ("cache", format!("{} pages, for a context of {}", capacity.pages, capacity.context)),
        ("batch_lengths", lengths.collect::<Vec<_>>().join(" ")),
        ("engine_steps", session.steps.to_string()),
    ];
    let known = facts.into_iter().filter(|(_, fact)| !fact.is_empty());
    known.map(|(name, fact)| (name.to_owned(), fact)).collect()
}
