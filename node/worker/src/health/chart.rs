//! One model's health: its stage, its incidents and their remedies. There is no engine in here.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use lazaret_backend::{Device, Flags};
use lazaret_check::Drill;
use lazaret_proto::{Health, Incident, Moment, Orders, Pace, Standing, Verdict};
use prost::Message;
use tracing::{info, warn};

use super::journal::{Blame, Journal};
use super::rules::Rules;
use crate::home::keep;

const INCIDENTS_KEPT: usize = 32;
const MOMENTS_KEPT: usize = 100;
const REQUESTS_KEPT: usize = 1000;
const MOST_DOUBLINGS: u32 = 6;

/// A second unexplained fault within this time is a repeat.
const REPEAT_MILLIS: u64 = 24 * 60 * 60 * 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Healthy,
    /// An incident is open.
    Suspect,
    /// It has a verdict, and has yet to pass its canaries.
    Proving,
    Probation,
    Out,
}

/// How an incident ends.
pub(crate) enum Conclusion {
    Kernel(Vec<&'static str>),
    Node {
        why: String,
        action: &'static str,
    },
    Request(String),
    /// `repeated` if the fault is known to have come more than once.
    Unknown {
        why: &'static str,
        repeated: bool,
    },
}

pub(crate) struct Chart {
    pub model: String,
    own: Flags,
    lane: Option<lazaret_llama_server::Options>,
    path: Option<PathBuf>,
    pub journal: Journal,
    pub stage: Stage,
    /// Set while an incident is open and even the safe plan has failed.
    pub no_safe_plan: bool,
    pub drills: Vec<Drill>,
    pub checks: BTreeMap<String, String>,
    pub pace: Option<Pace>,
    served: VecDeque<String>,
    /// Requests taken since the last good check.
    pub served_count: u64,
}

pub(crate) fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}

impl Chart {
    pub fn open(model: String, config: &crate::Config, path: Option<PathBuf>) -> Self {
        let journal = path.as_deref().map(Journal::read).unwrap_or_default();
        let stage = match (&journal.out, journal.strikes) {
            (Some(_), _) => Stage::Out,
            (None, 0) => Stage::Healthy,
            (None, _) => Stage::Proving,
        };
        let mut chart = Self {
            model,
            own: config.options.flags.clone(),
            lane: config.llama_server.clone(),
            path,
            journal,
            stage,
            no_safe_plan: false,
            drills: Vec::new(),
            checks: BTreeMap::new(),
            pace: None,
            served: VecDeque::new(),
            served_count: 0,
        };
        // Its tokens are gone, and the experiment itself may be what stopped the machine.
        let why = "the node stopped before its experiment ended";
        let was_wrong = chart.incident().is_some_and(|open| open.fault == "wrong-answer");
        chart.conclude(Conclusion::Unknown { why, repeated: true });
        if was_wrong {
            let why = "it answered wrongly, and no plan has passed the canaries since".into();
            (chart.journal.out, chart.stage) = (Some(why), Stage::Out);
            chart.save();
        }
        chart
    }

    pub fn rules(&self) -> Rules<'_> {
        Rules {
            own: &self.own,
            lane: self.lane.as_ref(),
            journal: &self.journal,
            model: &self.model,
        }
    }

    pub fn save(&self) {
        if let Some(path) = &self.path {
            keep(path, &self.journal.encode_to_vec());
        }
    }

    /// `first`, doubled for each fault after the first since it was healthy.
    pub fn back_off(&self, first: Duration) -> Duration {
        first * (1 << self.journal.strikes.saturating_sub(1).min(MOST_DOUBLINGS))
    }

    /// What was learnt of one plan says nothing of the next.
    pub fn forget_checks(&mut self) {
        self.checks =
            ["canaries", "reference"].map(|name| (name.into(), "not run yet".into())).into();
        self.pace = None;
    }

    pub fn count_served(&mut self, request_id: &str) {
        if self.served.len() == REQUESTS_KEPT {
            self.served.pop_front();
        }
        self.served.push_back(request_id.to_owned());
        self.served_count += 1;
    }

    /// A check has passed, which began when `count` requests had been served.
    pub fn vouch_for(&mut self, count: u64) {
        self.served_count = self.served_count.saturating_sub(count);
        self.served.drain(..self.served.len().saturating_sub(self.served_count as usize));
    }

    pub fn open_incident(&mut self, mut incident: Incident, suspects: &[&str]) {
        incident.id =
            format!("{:012x}", getrandom::u64().unwrap_or(unix_millis()) & (u64::MAX >> 16));
        incident.drill = !self.drills.is_empty();
        incident.requests_since_check = self.served.iter().cloned().collect();
        incident.requests_since_check_count = self.served_count;
        let what = format!("{}: {}", incident.fault, incident.detail);
        let journal = &mut self.journal;
        (journal.strikes, journal.drill) = (journal.strikes + 1, incident.drill);
        journal.incidents.drain(..journal.incidents.len().saturating_sub(INCIDENTS_KEPT - 1));
        journal.incidents.push(incident);
        self.stage = Stage::Suspect;
        self.note(what);
        self.suspect(suspects);
    }

    /// The open incident, which is taken to change.
    pub fn incident(&mut self) -> Option<&mut Incident> {
        let last = self.journal.incidents.last_mut();
        let incident = last.filter(|incident| incident.verdict() == Verdict::Unspecified)?;
        incident.revision += 1;
        Some(incident)
    }

    pub fn note(&mut self, what: String) {
        if let Some(Incident { id, timeline, .. }) = self.incident() {
            info!("incident {id}: {what}");
            if timeline.len() == MOMENTS_KEPT {
                timeline.remove(MOMENTS_KEPT / 2);
            }
            timeline.push(Moment { unix_millis: unix_millis(), what });
        }
    }

    /// Makes the safe plan do without these.
    pub fn suspect(&mut self, kernels: &[&str]) {
        self.journal.suspects = kernels.iter().map(|&name| name.to_owned()).collect();
        if !kernels.is_empty() {
            self.note(format!("the safe plan does without {}", kernels.join(", ")));
        }
    }

    /// Closes the open incident, if there is one, and applies the remedy.
    pub fn conclude(&mut self, conclusion: Conclusion) {
        let Some(Incident { id, drill, .. }) = self.incident().cloned() else { return };
        let blame = |kernel: &str, proven| Blame {
            kernel: kernel.into(),
            incident: id.clone(),
            proven,
            drill,
        };
        let journal = &mut self.journal;
        let suspects = std::mem::take(&mut journal.suspects);
        let (mut kernel, mut request_id, mut action) = (String::new(), String::new(), "");
        let (verdict, remedy) = match conclusion {
            Conclusion::Kernel(guilty) => {
                journal.blames.extend(guilty.iter().map(|kernel| blame(kernel, true)));
                kernel.extend(guilty.first().copied());
                if guilty.iter().any(|kernel| self.own.get(kernel) == Some(true)) {
                    action = "--kernel pins it on, so the node stays out: restart it without that";
                }
                (Verdict::Kernel, format!("{} off on this node, for this model", guilty.join(", ")))
            }
            Conclusion::Node { why, action: needed } => {
                (journal.out, action) = (Some(format!("{why} (incident {id})")), needed);
                (Verdict::Node, format!("{why}: the node is out, and is tried again with back-off"))
            }
            Conclusion::Request(guilty) => {
                request_id = guilty;
                (Verdict::Request, "one request fails by itself: no kernel is turned off".into())
            }
            Conclusion::Unknown { why, repeated } => {
                let before = journal.unexplained_unix_millis.replace(unix_millis());
                let recent = |then| unix_millis().saturating_sub(then) < REPEAT_MILLIS;
                let mut remedy = format!("{why}: back through probation");
                if (repeated || before.is_some_and(recent)) && !suspects.is_empty() {
                    journal.blames.extend(suspects.iter().map(|kernel| blame(kernel, false)));
                    remedy += &format!(", without {}", suspects.join(", "));
                    action = "to turn the suspects back on, run `lazaret nodes release NAME`";
                }
                (Verdict::Unknown, remedy)
            }
        };
        warn!(model = self.model, ?verdict, "incident {id} is closed: {remedy}");
        self.close(verdict, remedy, |incident| {
            (incident.kernel, incident.request_id) = (kernel, request_id);
            incident.action = action.into();
        });
        self.stage = if self.journal.out.is_some() { Stage::Out } else { Stage::Proving };
        self.save();
    }

    fn close(&mut self, verdict: Verdict, remedy: String, fill: impl FnOnce(&mut Incident)) {
        (self.no_safe_plan, self.journal.suspects) = (false, Vec::new());
        if let Some(incident) = self.incident() {
            let what = format!("verdict {verdict:?}").to_lowercase();
            incident.timeline.push(Moment { unix_millis: unix_millis(), what });
            incident.set_verdict(verdict);
            incident.remedy = remedy;
            fill(incident);
        }
    }

    /// An open experiment may now find the drill, so its incident takes the label.
    pub fn add_drill(&mut self, drill: Drill) {
        self.note(format!("a drill begins: {drill}"));
        self.drills.retain(|other| *other != drill);
        self.drills.push(drill);
        if let Some(incident) = self.incident() {
            incident.drill = true;
            self.journal.drill = true;
        }
    }

    /// Ends the drills, and takes back what followed from them.
    pub fn clear_drills(&mut self) {
        self.drills.clear();
        self.journal.blames.retain(|blame| !blame.drill);
        self.journal.baselines.retain(|baseline| baseline.confirmed);
        if std::mem::take(&mut self.journal.drill) {
            self.close(Verdict::Unknown, "the drill was cleared before a verdict".into(), |_| ());
            (self.journal.out, self.journal.unexplained_unix_millis) = (None, None);
            (self.stage, self.journal.strikes) = (Stage::Healthy, 0);
        }
        self.save();
    }

    /// Turns back on what was only suspected.
    pub fn pardon_suspects(&mut self) {
        self.journal.blames.retain(|blame| blame.proven);
        self.save();
    }

    pub fn take_orders(&mut self, orders: &Orders) {
        let before = self.journal.clone();
        (self.journal.rules, self.journal.generation) = (orders.rules.clone(), orders.generation);
        self.journal.pardons = orders.pardons.clone();
        self.journal.incidents.retain(|incident| {
            let stored = orders.stored.get(&incident.id).is_some_and(|&n| n >= incident.revision);
            !stored || incident.verdict() == Verdict::Unspecified
        });
        if self.journal != before {
            self.save();
        }
    }

    /// Why it refuses requests, if it does.
    pub fn why_out(&self, device: &Device) -> Option<String> {
        let unsafe_plans = || "it fails with every kernel off, and is finding out why".to_owned();
        (self.journal.out.clone())
            .or_else(|| self.no_safe_plan.then(unsafe_plans))
            .or_else(|| self.rules().pinned_to_blame(device))
    }

    /// `out` is from [`Chart::why_out`].
    pub fn health(&self, out: Option<String>) -> Health {
        let (standing, reason) = match (out, self.stage) {
            (Some(why), _) => (Standing::Out, why),
            (_, Stage::Suspect) => (Standing::Suspect, "an incident is open".into()),
            (_, Stage::Proving) => (Standing::Suspect, "it has yet to pass its canaries".into()),
            (_, Stage::Probation) => (Standing::Probation, "it is back from an incident".into()),
            (_, Stage::Healthy | Stage::Out) => (Standing::Healthy, String::new()),
        };
        Health {
            standing: standing.into(),
            reason,
            incidents: self.journal.incidents.clone(),
            checks: self.checks.clone(),
            drills: self.drills.iter().map(Drill::to_string).collect(),
            pace: self.pace,
            ..Health::default()
        }
    }
}
