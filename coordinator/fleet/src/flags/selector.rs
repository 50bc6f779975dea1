//! Where a rule applies.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Rank;
use crate::{DeviceClass, NodeName};

const LONGEST_TEXT: usize = 256;
const LONGEST_LABEL_PART: usize = 63;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    #[default]
    Native,
    LlamaServer,
}

/// `KEY=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label(String, String);

/// One model on one node, as selectors see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub node: NodeName,
    pub labels: BTreeMap<String, String>,
    pub class: DeviceClass,
    /// As `--device` names it.
    pub device_id: String,
    pub device_name: String,
    pub model: String,
    pub engine: Engine,
}

/// A site must meet every part that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selector {
    pub node: Option<NodeName>,
    pub labels: BTreeMap<String, String>,
    /// Exactly: an engine, a device and a driver at once.
    pub class: Option<DeviceClass>,
    /// Part of the class, in any case.
    pub driver: Option<String>,
    /// The id with or without its number, a word of the class, or part of the name, in any case.
    pub device: Option<String>,
    pub model: Option<String>,
    pub engine: Option<Engine>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("a label is KEY=VALUE, each 1 to 63 letters, digits and any of \"-_./:\"")]
    Label,
    #[error("the label {0} is given twice, and a node has one value for it")]
    LabelTwice(String),
    #[error("an engine is native or llama-server")]
    Engine,
    #[error("the {0} must be 1 to 256 bytes with no control characters")]
    Text(&'static str),
}

impl Selector {
    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }

    pub fn check(&self) -> Result<(), SelectorError> {
        let is_sound = |text: &str| {
            (1..=LONGEST_TEXT).contains(&text.len()) && !text.contains(char::is_control)
        };
        if let Some((part, _)) = self.texts().find(|(_, text)| !is_sound(text)) {
            return Err(SelectorError::Text(part));
        }
        let mut words = self.labels.iter().flat_map(|(key, value)| [key, value]);
        words.all(|word| is_label_part(word)).then_some(()).ok_or(SelectorError::Label)
    }

    pub fn matches(&self, site: &Site) -> bool {
        let is_driver = |text: &String| site.class.0.to_lowercase().contains(&text.to_lowercase());
        let is_device = |text: &String| {
            let ids = site.device_id.split(':').take(1).chain([site.device_id.as_str()]);
            ids.chain(site.class.0.split(' ')).any(|word| word.eq_ignore_ascii_case(text))
                || site.device_name.to_lowercase().contains(&text.to_lowercase())
        };
        self.node.as_ref().is_none_or(|node| *node == site.node)
            && self.labels.iter().all(|(key, value)| site.labels.get(key) == Some(value))
            && self.class.as_ref().is_none_or(|class| *class == site.class)
            && self.driver.as_ref().is_none_or(is_driver)
            && self.device.as_ref().is_none_or(is_device)
            && self.model.as_ref().is_none_or(|model| *model == site.model)
            && self.engine.is_none_or(|engine| engine == site.engine)
    }

    /// Whether some site, now or later, could meet both. One name may hold two different parts, so
    /// drivers and devices never tell selectors apart.
    pub fn overlaps(&self, other: &Self) -> bool {
        fn agree<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
            one.zip(other).is_none_or(|(one, other)| one == other)
        }
        agree(self.node.as_ref(), other.node.as_ref())
            && self.labels.iter().all(|(key, value)| agree(Some(value), other.labels.get(key)))
            && agree(self.class.as_ref(), other.class.as_ref())
            && agree(self.model.as_ref(), other.model.as_ref())
            && agree(self.engine, other.engine)
    }

    /// Whether it is `scope`, or `scope` for some of its models and devices. A node, a label or the
    /// other engine makes a rule an exception to `scope` instead.
    pub(crate) fn is_part_of(&self, scope: &Self) -> bool {
        fn narrows<T: PartialEq>(part: &Option<T>, whole: &Option<T>) -> bool {
            whole.is_none() || part == whole
        }
        (&self.node, &self.labels) == (&scope.node, &scope.labels)
            && self.engine.unwrap_or_default() == scope.engine.unwrap_or_default()
            && narrows(&self.engine, &scope.engine)
            && narrows(&self.class, &scope.class)
            && narrows(&self.driver, &scope.driver)
            && narrows(&self.device, &scope.device)
            && narrows(&self.model, &scope.model)
    }

    pub(crate) fn names_nodes(&self) -> bool {
        self.node.is_some() || !self.labels.is_empty()
    }

    /// Of two rules, the one for which this is greater wins.
    pub(crate) fn narrowness(&self) -> [bool; 7] {
        [
            self.node.is_some(),
            !self.labels.is_empty(),
            self.class.is_some(),
            self.driver.is_some(),
            self.device.is_some(),
            self.model.is_some(),
            self.engine.is_some(),
        ]
    }

    pub(crate) fn rank(&self) -> Rank {
        use Rank::{Device, Driver, Engine, Label, Model, Node};
        let mut ranks =
            [Node, Label, Driver, Driver, Device, Model].into_iter().zip(self.narrowness());
        ranks.find_map(|(rank, is_set)| is_set.then_some(rank)).unwrap_or(Engine)
    }

    fn texts(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let texts = [
            ("class", self.class.as_ref().map(|class| &class.0)),
            ("driver", self.driver.as_ref()),
            ("device", self.device.as_ref()),
            ("model", self.model.as_ref()),
        ];
        texts.into_iter().filter_map(|(part, text)| Some((part, text?.as_str())))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = (self.node.iter().map(|node| format!("node {node}")))
            .chain(self.labels.iter().map(|(key, value)| format!("label {key}={value}")))
            .chain(self.texts().map(|(part, text)| format!("{part} {text}")))
            .chain(self.engine.map(|engine| format!("engine {engine}")))
            .collect();
        f.write_str(&if parts.is_empty() { "the whole fleet".into() } else { parts.join(", ") })
    }
}

impl Label {
    pub fn collect(labels: &[Self]) -> Result<BTreeMap<String, String>, SelectorError> {
        let mut all = BTreeMap::new();
        for Self(key, value) in labels {
            if all.insert(key.clone(), value.clone()).is_some_and(|earlier| earlier != *value) {
                return Err(SelectorError::LabelTwice(key.clone()));
            }
        }
        Ok(all)
    }
}

impl FromStr for Label {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let parts = text.split_once('=').filter(|(k, v)| is_label_part(k) && is_label_part(v));
        parts.map(|(key, value)| Self(key.into(), value.into())).ok_or(SelectorError::Label)
    }
}

fn is_label_part(word: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:".contains(&byte);
    (1..=LONGEST_LABEL_PART).contains(&word.len()) && word.bytes().all(allowed)
}

impl FromStr for Engine {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut all = [Self::Native, Self::LlamaServer].into_iter();
        all.find(|engine| engine.to_string() == text).ok_or(SelectorError::Engine)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "native",
            Self::LlamaServer => "llama-server",
        })
    }
}
