//! How a model's engine is watched, and what is done when it fails.
//!
//! ```text
//! healthy ─fault─▶ suspect ─verdict─▶ proving ─canaries─▶ probation ─time─▶ healthy
//!                     └─verdict node─▶ out ─back-off, canaries─▶ proving
//! ```

mod chart;
mod evidence;
mod experiment;
mod hrx_rules;
mod inquiry;
mod journal;
mod judge;
mod qualify;
mod reference;
mod reset;
mod rules;
mod sharing;
mod watch;

pub(crate) use chart::{Chart, Conclusion, Stage};
pub(crate) use inquiry::{Charge, Inquiry};
pub(crate) use qualify::Summons;
pub(crate) use reference::References;
pub(crate) use reset::Resets;
pub(crate) use sharing::Exchange;
pub(crate) use watch::Lookout;
