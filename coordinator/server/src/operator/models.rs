//! The fleet's models for the operator: their JSON, and the calls for it.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;
use ureq::http::Method;

use super::client::through_restart;
use super::models_text::progress_line;
use super::{Client, ClientError, MODELS_PATH};

/// Longer than a coordinator waits for its nodes to hash the files.
const ADDING_TIME: Duration = Duration::from_secs(3600);
const LOOK_PERIOD: Duration = Duration::from_millis(200);
/// Between two lines that differ only in how far a transfer has come.
const PROGRESS_PERIOD: Duration = Duration::from_secs(2);
/// A node retries at once what has failed, so a model is given up only once it stays stuck.
const STUCK_TIME: Duration = Duration::from_secs(3);

/// What is left out stays as it is, or for a new model takes its default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Addition {
    /// A path on some node, a hub name, or the name of a model that has been added.
    pub model: String,
    pub name: Option<String>,
    pub replicas: Option<u32>,
    pub labels: Option<BTreeMap<String, String>>,
    pub context: Option<u32>,
    #[serde(default)]
    pub aliases: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FleetModelReport {
    pub name: String,
    /// None for a model that only nodes' command lines name.
    pub source: Option<String>,
    pub state: FleetModelState,
    pub replicas: u32,
    pub ready: u32,
    pub labels: BTreeMap<String, String>,
    pub context: Option<u32>,
    pub files_id: Option<String>,
    pub content_hash: Option<String>,
    pub bytes: Option<u64>,
    pub aliases: Vec<String>,
    /// Those that will move to it once it is ready.
    pub next_aliases: Vec<String>,
    pub nodes: Vec<ReplicaReport>,
    pub passed_over: Vec<PassedOverReport>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FleetModelState {
    /// More replicas are on their way.
    #[default]
    Starting,
    Ready,
    /// It is served by fewer nodes than were asked for, and no more are on their way.
    Short,
    /// The same, with none.
    Unavailable,
    Removing,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReplicaReport {
    pub node: String,
    pub state: String,
    /// The node's command line names the model.
    pub fixed: bool,
    /// Another node is taking its place.
    pub relieved: bool,
    pub done_bytes: u64,
    pub total_bytes: u64,
    pub kv_tokens: Option<u64>,
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PassedOverReport {
    pub node: String,
    pub reason: String,
    pub detail: String,
    pub needed_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemovalReport {
    pub model: Option<String>,
    pub aliases: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PruneReport {
    pub node: String,
    pub freed: Vec<PrunedModel>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrunedModel {
    pub source: String,
    pub files_id: String,
    pub bytes: u64,
}

impl FleetModelState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Short => "short",
            Self::Unavailable => "unavailable",
            Self::Removing => "removing",
        }
    }
}

impl Client {
    pub fn fleet_models(&self) -> Result<Vec<FleetModelReport>, ClientError> {
        self.call(Method::GET, MODELS_PATH, None)
    }

    pub fn add_model(&self, addition: &Addition) -> Result<FleetModelReport, ClientError> {
        self.call_within(ADDING_TIME, Method::POST, MODELS_PATH, Some(json!(addition)))
    }

    /// Adds a model and [follows](Self::follow_model) it, even if the coordinator restarts before it
    /// has answered.
    pub fn add_and_follow_model(
        &self,
        addition: &Addition,
        tell: impl FnMut(&str),
    ) -> Result<FleetModelReport, ClientError> {
        // A wrong address is not to be taken for a restart.
        self.fleet_models()?;
        let added = through_restart(|| self.add_model(addition))?;
        self.follow_model(&added.name, tell)
    }

    pub fn remove_model(&self, name: &str) -> Result<RemovalReport, ClientError> {
        self.call(Method::POST, &format!("{MODELS_PATH}/remove"), Some(json!({ "name": name })))
    }

    pub fn prune_models(&self, dry_run: bool) -> Result<Vec<PruneReport>, ClientError> {
        let body = json!({ "dry_run": dry_run });
        self.call(Method::POST, &format!("{MODELS_PATH}/prune"), Some(body))
    }

    /// Waits until a model is ready and its aliases have moved, or it is stuck. Each piece of news
    /// is told as a line.
    pub fn follow_model(
        &self,
        name: &str,
        mut tell: impl FnMut(&str),
    ) -> Result<FleetModelReport, ClientError> {
        let (mut told, mut moved) = (BTreeMap::new(), Instant::now());
        loop {
            let report = self.look_for(name)?.filter(|it| it.state != FleetModelState::Removing);
            let gone = || ClientError::Refused(format!("{name:?} has been removed meanwhile"));
            let report = report.ok_or_else(gone)?;
            for replica in &report.nodes {
                let (gist, line) = ((&replica.state, &replica.detail), progress_line(replica));
                let is_news = told.get(&replica.node).is_none_or(
                    |(was, said, when): &(ReplicaReport, String, Instant)| {
                        (&was.state, &was.detail) != gist
                            || *said != line && when.elapsed() >= PROGRESS_PERIOD
                    },
                );
                if is_news {
                    tell(&line);
                    told.insert(replica.node.clone(), (replica.clone(), line, Instant::now()));
                }
            }
            match report.state {
                FleetModelState::Ready if report.next_aliases.is_empty() => return Ok(report),
                FleetModelState::Ready | FleetModelState::Starting => moved = Instant::now(),
                _ if moved.elapsed() >= STUCK_TIME => return Ok(report),
                _ => {}
            }
            sleep(LOOK_PERIOD);
        }
    }

    /// Waits until no node has a removed model loaded, but by its own command line.
    pub fn follow_removal(&self, name: &str) -> Result<(), ClientError> {
        let is_leaving = |report: FleetModelReport| {
            report.state == FleetModelState::Removing
                || report.nodes.iter().any(|replica| replica.state == "unloading")
        };
        while self.look_for(name)?.is_some_and(is_leaving) {
            sleep(LOOK_PERIOD);
        }
        Ok(())
    }

    fn look_for(&self, name: &str) -> Result<Option<FleetModelReport>, ClientError> {
        let reports = through_restart(|| self.fleet_models())?;
        Ok(reports.into_iter().find(|report| report.name == name))
    }
}
