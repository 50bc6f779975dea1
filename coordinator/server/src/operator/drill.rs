//! A drill, as the operator asks for it. The node judges its conditions.

use lazaret_proto::{DrillKind, DrillRequest};
use serde::{Deserialize, Serialize};

const KINDS: [(&str, DrillKind); 7] = [
    ("device-lost", DrillKind::DeviceLost),
    ("hang", DrillKind::Hang),
    ("crash", DrillKind::Crash),
    ("nan", DrillKind::Nan),
    ("drift", DrillKind::Drift),
    ("slow", DrillKind::Slow),
    ("clear", DrillKind::Clear),
];

/// A condition that was misspelt and skipped would make the drill fire on every step.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drill {
    pub kind: String,
    pub kernel: Option<String>,
    pub rate: Option<f64>,
    pub model: Option<String>,
    pub past_depth: Option<u32>,
    pub min_batch: Option<u32>,
    pub on_token: Option<u32>,
    pub by: Option<f64>,
}

impl Drill {
    pub fn kinds() -> [&'static str; 7] {
        KINDS.map(|(name, _)| name)
    }

    pub(crate) fn request(self) -> Result<DrillRequest, String> {
        let Self { kind, kernel, rate, model, past_depth, min_batch, on_token, by } = self;
        let (_, kind) = (KINDS.into_iter().find(|(name, _)| *name == kind))
            .ok_or_else(|| format!("a drill's kind is one of {}", Self::kinds().join(", ")))?;
        let kind = kind.into();
        Ok(DrillRequest { kind, kernel, rate, model, past_depth, min_batch, on_token, by })
    }
}
