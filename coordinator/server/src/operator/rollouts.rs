//! Rollouts for the operator: their JSON, the calls for it, and its text.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use lazaret_fleet::NodeName;
use lazaret_fleet::flags::{Author, Selector};
use lazaret_fleet::rollout::{LeftOut, Limits, Moment, Proposal, Rollout, RolloutId, RolloutState};
use serde::{Deserialize, Serialize};
use serde_json::json;
use ureq::http::Method;

use super::client::through_restart;
use super::flags_text::{because, grouped, indented, on_or_off};
use super::incidents::time;
use super::table::{NOTHING, align, printable};
use super::{Client, ClientError, ROLLOUTS_PATH};

const LOOK_PERIOD: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RolloutReport {
    pub id: RolloutId,
    pub kernel: String,
    pub on: bool,
    pub state: String,
    pub selector: Selector,
    #[serde(flatten)]
    pub author: Author,
    pub started_unix_millis: u64,
    pub limits: Limits,
    pub tracks: Vec<TrackReport>,
    pub left_out: Vec<LeftOut>,
    pub timeline: Vec<Moment>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrackReport {
    pub model: String,
    pub class: String,
    pub state: String,
    pub stage: String,
    pub nodes: Vec<NodeName>,
    /// Those that have had the change.
    pub cohort: Vec<NodeName>,
    /// The one that it waits at, or failed.
    pub gate: Option<String>,
    pub reason: String,
    pub speed_ratio: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Steer {
    Pause,
    Resume,
    Abort,
}

impl Steer {
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Abort => "abort",
        }
    }
}

impl From<&Rollout> for RolloutReport {
    fn from(rollout: &Rollout) -> Self {
        let tracks = rollout.tracks.iter().map(|track| TrackReport {
            model: track.model.clone(),
            class: track.class.0.clone(),
            state: track.state().to_string(),
            stage: track.stage.to_string(),
            nodes: track.members.clone(),
            cohort: track.cohort.keys().cloned().collect(),
            gate: track.gate.map(|gate| gate.to_string()),
            reason: track.reason.clone(),
            speed_ratio: track.speed_ratio,
        });
        Self {
            id: rollout.id,
            kernel: rollout.kernel.clone(),
            on: rollout.on,
            state: rollout.state().to_string(),
            selector: rollout.selector.clone(),
            author: rollout.author.clone(),
            started_unix_millis: rollout.started_unix_millis,
            limits: rollout.limits,
            tracks: tracks.collect(),
            left_out: rollout.left_out.clone(),
            timeline: rollout.timeline.clone(),
        }
    }
}

impl RolloutReport {
    pub fn is(&self, state: RolloutState) -> bool {
        self.state == state.to_string()
    }

    fn is_moving(&self) -> bool {
        self.is(RolloutState::Qualifying) || self.is(RolloutState::Running)
    }
}

impl Client {
    pub fn rollouts(&self) -> Result<Vec<RolloutReport>, ClientError> {
        self.call(Method::GET, ROLLOUTS_PATH, None)
    }

    pub fn rollout(&self, id: RolloutId) -> Result<RolloutReport, ClientError> {
        self.call(Method::GET, &format!("{ROLLOUTS_PATH}/{id}"), None)
    }

    pub fn start_rollout(&self, proposal: &Proposal) -> Result<RolloutReport, ClientError> {
        self.call(Method::POST, ROLLOUTS_PATH, Some(json!(proposal)))
    }

    pub fn steer_rollout(
        &self,
        id: RolloutId,
        steer: Steer,
        author: &Author,
    ) -> Result<RolloutReport, ClientError> {
        self.call(
            Method::POST,
            &format!("{ROLLOUTS_PATH}/{id}/{}", steer.verb()),
            Some(json!(author)),
        )
    }

    /// The one that a command with no id means: the only one that has not ended, or else the latest.
    pub fn obvious_rollout(&self) -> Result<RolloutId, ClientError> {
        let all = self.rollouts()?;
        let live = all.iter().filter(|it| it.is_moving() || it.is(RolloutState::Paused));
        let why = match (&live.collect::<Vec<_>>()[..], all.first()) {
            (&[only], _) | ([], Some(only)) => return Ok(only.id),
            ([], None) => "there has been no rollout",
            _ => {
                "several rollouts are under way: give the id of one, from `lazaret rollout status`"
            }
        };
        Err(ClientError::Refused(why.into()))
    }

    /// Waits until a rollout ends or is paused, and tells each piece of news as a line.
    pub fn follow_rollout(
        &self,
        id: RolloutId,
        mut tell: impl FnMut(&str),
    ) -> Result<RolloutReport, ClientError> {
        let (mut told, mut waits) = (Vec::new(), BTreeSet::new());
        loop {
            let report = through_restart(|| self.rollout(id))?;
            let news = report.timeline.iter().filter(|moment| !told.contains(*moment));
            news.for_each(|moment| tell(&printable(&moment_line(moment))));
            if !report.is_moving() {
                return Ok(report);
            }
            for it in report.tracks.iter().filter(|it| it.is_moving() && !it.reason.is_empty()) {
                let line = format!("    {} at {}: {}", it.model, it.stage, it.reason);
                if waits.insert(line.clone()) {
                    tell(&printable(&line));
                }
            }
            told = report.timeline;
            sleep(LOOK_PERIOD);
        }
    }
}

impl TrackReport {
    fn is_moving(&self) -> bool {
        [RolloutState::Qualifying, RolloutState::Running]
            .iter()
            .any(|it| it.to_string() == self.state)
    }
}

/// A line for each track of each rollout, and below, what holds or stopped those that are not done.
pub fn rollouts_table(rollouts: &[RolloutReport]) -> String {
    if rollouts.is_empty() {
        return "There has been no rollout.\n".into();
    }
    let titles = ["ID", "CHANGE", "MODEL", "CLASS", "STATE", "STAGE", "NODES", "SPEED"];
    let mut notes = String::new();
    let mut rows = vec![titles.map(String::from).to_vec()];
    for rollout in rollouts {
        let (id, change) = (rollout.id.to_string(), setting(rollout));
        for it in &rollout.tracks {
            let nodes = format!("{}/{}", it.cohort.len(), it.nodes.len());
            let speed = it.speed_ratio.map_or(NOTHING.into(), |ratio| format!("{ratio:.2}x"));
            let cells = [&id, &change, &it.model, &it.class, &it.state, &it.stage, &nodes, &speed];
            rows.push(cells.map(|cell| printable(cell)).to_vec());
            if !it.reason.is_empty() && it.state != RolloutState::Done.to_string() {
                let track = format!("{id}, {} on {}", it.model, it.class);
                let whose = if rollout.tracks.len() > 1 { &track } else { &id };
                notes += &format!("{}\n", printable(&format!("Rollout {whose}: {}", it.reason)));
            }
        }
    }
    align(&rows) + if notes.is_empty() { "" } else { "\n" } + &notes
}

pub fn rollout_text(rollout: &RolloutReport, with_timeline: bool) -> String {
    let RolloutReport { id, selector, state, author, .. } = rollout;
    let (change, began) = (setting(rollout), time(rollout.started_unix_millis));
    let origin = format!("Started at {began} by {}{}", author.who, because(&author.why));
    let title = printable(&format!("Rollout {id}, {change} for {selector}: {state}"));
    let table = rollouts_table(std::slice::from_ref(rollout));
    let mut text = format!("{title}\n{}\n\n{table}", printable(&origin));
    let left_out =
        rollout.left_out.iter().map(|it| (it.reason.clone(), &*it.model, it.node.as_str()));
    let timeline = rollout.timeline.iter().filter(|_| with_timeline).map(moment_line);
    for (title, lines) in [("Left out", grouped(left_out)), ("Timeline", timeline.collect())] {
        if !lines.is_empty() {
            text += &format!("\n{title}:\n{}", indented(lines));
        }
    }
    text
}

fn setting(rollout: &RolloutReport) -> String {
    format!("{}={}", rollout.kernel, on_or_off(rollout.on))
}

fn moment_line(moment: &Moment) -> String {
    format!("{}  {}", time(moment.unix_millis), moment.what)
}
