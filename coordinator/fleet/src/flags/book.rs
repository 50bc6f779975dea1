//! The rules that the operator and finished rollouts have written.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Selector;
use crate::rollout::RolloutId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    On,
    Off,
    /// Off for the whole fleet, above blame and every other rule.
    Brake,
}

/// A book has one for each kernel and selector at most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    pub kernel: String,
    pub selector: Selector,
    pub setting: Setting,
    pub why: String,
    /// The one that wrote it.
    pub rollout: Option<RolloutId>,
}

/// Lifts the blame that came of one incident. A later incident's stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pardon {
    pub kernel: String,
    pub selector: Selector,
    pub incident: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rulebook {
    pub rules: BTreeSet<Rule>,
    pub pardons: BTreeSet<Pardon>,
}

impl Setting {
    /// What `flags set` means.
    pub fn by_operator(on: bool, selector: &Selector) -> Self {
        if !on && selector.is_everything() { Self::Brake } else { on.into() }
    }
}

impl From<bool> for Setting {
    fn from(on: bool) -> Self {
        if on { Self::On } else { Self::Off }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::On => "on",
            Self::Off => "off",
            Self::Brake => "brake",
        })
    }
}

impl Rule {
    pub fn is_on(&self) -> bool {
        self.setting == Setting::On
    }

    pub fn has_subject_of(&self, other: &Self) -> bool {
        (&self.kernel, &self.selector) == (&other.kernel, &other.selector)
    }

    /// As a kernel's reason.
    pub(crate) fn reason(&self) -> String {
        let source = match (self.setting, self.rollout) {
            (Setting::Brake, _) => "the brake".into(),
            (_, Some(id)) => return format!("rollout {id}, for {}", self.selector),
            (_, None) => format!("the rule for {}", self.selector),
        };
        if self.why.is_empty() { source } else { format!("{source}: {}", self.why) }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.setting {
            Setting::Brake => write!(f, "{} off everywhere (the brake)", self.kernel),
            setting => write!(f, "{} {setting} for {}", self.kernel, self.selector),
        }
    }
}

impl Rulebook {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.pardons.is_empty()
    }

    pub fn rules_for<'a>(&'a self, kernel: &'a str) -> impl Iterator<Item = &'a Rule> {
        self.rules.iter().filter(move |rule| rule.kernel == kernel)
    }

    /// The operator's. It replaces what rollouts wrote for parts of its selector, which would
    /// otherwise beat it. The brake beats those anyway, and leaves them for when it is lifted.
    pub fn set(&mut self, rule: Rule) {
        if rule.setting != Setting::Brake {
            self.drop_rollouts_rules(&rule.kernel, &rule.selector);
        }
        self.write(rule);
    }

    /// Drops the rule with just this selector, or with none, what rollouts wrote for parts of it.
    /// False if there was neither.
    pub fn unset(&mut self, kernel: &str, selector: &Selector) -> bool {
        let before = self.rules.len();
        self.rules.retain(|rule| rule.kernel != kernel || rule.selector != *selector);
        if self.rules.len() == before {
            self.drop_rollouts_rules(kernel, selector);
        }
        self.rules.len() < before
    }

    /// Makes these the rules. One that is here already keeps the rollout that wrote it.
    pub fn replace(&mut self, rules: impl IntoIterator<Item = Rule>) {
        let old = std::mem::take(&mut self.rules);
        for rule in rules {
            let is_same = |it: &&Rule| {
                it.has_subject_of(&rule) && (it.setting, &it.why) == (rule.setting, &rule.why)
            };
            self.rules.insert(old.iter().find(is_same).cloned().unwrap_or(rule));
        }
    }

    pub fn pardon(&mut self, rule: &Rule, incidents: impl IntoIterator<Item = String>) {
        let (kernel, selector) = (&rule.kernel, &rule.selector);
        let pardon =
            |incident| Pardon { kernel: kernel.clone(), selector: selector.clone(), incident };
        self.pardons.extend(incidents.into_iter().map(pardon));
    }

    /// What this has and `other` has not.
    pub fn less(&self, other: &Self) -> Self {
        Self { rules: &self.rules - &other.rules, pardons: &self.pardons - &other.pardons }
    }

    pub(crate) fn brake<'a>(&'a self, kernel: &'a str) -> Option<&'a Rule> {
        self.rules_for(kernel).find(|rule| rule.setting == Setting::Brake)
    }

    pub(crate) fn write(&mut self, rule: Rule) {
        self.rules.retain(|other| !other.has_subject_of(&rule));
        self.rules.insert(rule);
    }

    fn drop_rollouts_rules(&mut self, kernel: &str, scope: &Selector) {
        self.rules.retain(|rule| {
            rule.kernel != kernel || rule.rollout.is_none() || !rule.selector.is_part_of(scope)
        });
    }
}
