//! The JSON of the flags' routes, and the calls to them.

use std::collections::BTreeSet;

use lazaret_fleet::DeviceClass;
use lazaret_fleet::flags::{Author, Change, Rule, Selector, Site};
use lazaret_fleet::rollout::RolloutId;
use serde::{Deserialize, Serialize};
use serde_json::json;
use ureq::http::Method;

use super::{Client, ClientError, FLAGS_PATH, NodeReport};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlagReport {
    pub kernel: String,
    pub summary: String,
    pub rules: Vec<RuleReport>,
    /// The live ones.
    pub rollouts: Vec<RolloutId>,
    /// One for each model of each node that has the kernel.
    pub nodes: Vec<FlagSite>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleReport {
    #[serde(flatten)]
    pub rule: Rule,
    /// How many of `nodes` it applies to, whether or not it wins there.
    pub reaches: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlagSite {
    pub node: String,
    pub model: String,
    pub on: bool,
    pub reason: String,
    pub pinned: bool,
    /// It has yet to apply a change to this kernel.
    pub pending: bool,
    pub lost: bool,
    pub dispatches: u64,
    /// Why a kernel that is off by blame is worth another try.
    pub retry: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Amendment {
    #[serde(flatten)]
    pub action: Action,
    #[serde(flatten)]
    pub author: Author,
    #[serde(default)]
    pub dry_run: bool,
}

/// A misspelt field must not turn a narrow rule into a wide one, so `selector` is required.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    Set { kernel: String, on: bool, selector: Selector },
    Unset { kernel: String, selector: Selector },
    Undo { number: Option<u64> },
    Apply { rules: Vec<Rule> },
}

/// The three lists cover the nodes that the rules in question select.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AmendmentReport {
    pub dry_run: bool,
    /// None if the rules were so already.
    pub change: Option<Change>,
    pub rollouts_ended: Vec<RolloutId>,
    pub changed: Vec<Effect>,
    pub unchanged: Vec<Effect>,
    pub pending: Vec<Effect>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Effect {
    pub node: String,
    pub model: String,
    pub kernel: String,
    /// As it is now. None if the node has no such kernel.
    pub on: Option<bool>,
    pub reason: String,
}

impl Client {
    /// With only the nodes that the selector matches, and the rules that could apply to them.
    pub fn flags(&self, selector: &Selector) -> Result<Vec<FlagReport>, ClientError> {
        let mut flags: Vec<FlagReport> = self.call(Method::GET, FLAGS_PATH, None)?;
        if !selector.is_everything() {
            let nodes = self.nodes()?;
            let sites = nodes.iter().flat_map(sites).filter(|site| selector.matches(site));
            let sites: BTreeSet<_> =
                sites.map(|site| (site.node.to_string(), site.model)).collect();
            for flag in &mut flags {
                flag.nodes.retain(|it| sites.contains(&(it.node.clone(), it.model.clone())));
                flag.rules.retain(|it| it.rule.selector.overlaps(selector));
            }
        }
        Ok(flags)
    }

    pub fn amend_flags(&self, amendment: &Amendment) -> Result<AmendmentReport, ClientError> {
        self.call(Method::POST, &format!("{FLAGS_PATH}/changes"), Some(json!(amendment)))
    }

    pub fn flag_log(&self) -> Result<Vec<Change>, ClientError> {
        self.call(Method::GET, &format!("{FLAGS_PATH}/changes"), None)
    }
}

fn sites(node: &NodeReport) -> impl Iterator<Item = Site> {
    node.models.iter().filter_map(|model| {
        let device = node.device.as_ref()?;
        Some(Site {
            node: node.name.parse().ok()?,
            labels: node.labels.clone(),
            class: DeviceClass(device.class.clone()),
            device_id: device.id.clone(),
            device_name: device.name.clone(),
            model: model.name.clone(),
            engine: device.engine.parse().unwrap_or_default(),
        })
    })
}
