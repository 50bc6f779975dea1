//! Which kernels are on, and why: the node's own setting, then the brake, blame, the safe plan, the
//! fleet's rules from the narrowest to the widest, and last the default.

use std::collections::BTreeMap;

use lazaret_backend::{BackendKind, Device, Flags, Variant};
use lazaret_proto::{Kernel, Pardon, RuleRank};

use super::journal::{Blame, Journal};

pub(crate) struct Rules<'a> {
    pub own: &'a Flags,
    /// None for the native engine.
    pub lane: Option<&'a lazaret_llama_server::Options>,
    pub journal: &'a Journal,
    pub model: &'a str,
}

/// The order of its fields is the order of precedence: on a tie, off comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ruling {
    rank: RuleRank,
    on: bool,
    precaution: bool,
    reason: String,
}

impl Rules<'_> {
    /// For either back end, since the device may not be known yet.
    pub fn flags(&self) -> Flags {
        if let Some(lane) = self.lane {
            return self.hrx_flags(lane);
        }
        let mut flags = Flags::default();
        for variant in BackendKind::ALL.into_iter().flat_map(BackendKind::tuned) {
            if self.setting(variant.name).is_some_and(|(on, _)| !on) {
                // Every tuned variant can be turned off.
                let _ = flags.set(variant.name, false);
            }
        }
        flags
    }

    pub fn kernels(&self, device: &Device) -> BTreeMap<String, Kernel> {
        if let Some(lane) = self.lane {
            return self.hrx_kernels(lane);
        }
        let flags = self.flags();
        let kernel = |variant: &Variant| {
            let lacking = device.lacks(variant);
            let reason = match (self.setting(variant.name), lacking, variant.builds_on) {
                (Some((false, reason)), ..) => reason,
                (_, Some(need), _) => format!("the device lacks {need:?}").to_lowercase(),
                (.., Some(base)) if !flags.allow(variant) => {
                    format!("it builds on {base}, which is off")
                }
                (Some((true, reason)), ..) => reason,
                (None, ..) => "the default".into(),
            };
            let on = flags.allow(variant) && lacking.is_none();
            let kernel = Kernel {
                on,
                reason,
                pinned: self.own.get(variant.name).is_some(),
                blamed_in: self.blamed_in(variant.name),
                dispatches: 0,
                summary: variant.summary.into(),
            };
            (variant.name.to_owned(), kernel)
        };
        device.backend.tuned().iter().map(kernel).collect()
    }

    /// Why the node must stay out, if its own setting keeps a blamed kernel on.
    pub fn pinned_to_blame(&self, device: &Device) -> Option<String> {
        let flags = self.flags();
        let mut on = device.backend.tuned().iter().filter(|variant| flags.allow(variant));
        on.find_map(|Variant { name, .. }| {
            let blames = |r: &Ruling| r.rank == RuleRank::Blame && !r.on && !r.precaution;
            let Ruling { reason, .. } = self.rulings(name).find(blames)?;
            Some(format!("--kernel pins {name} on ({reason}): restart the node without it"))
        })
    }

    pub(super) fn blamed_in(&self, kernel: &str) -> Vec<String> {
        let blames = self.journal.blames.iter().filter(|blame| blame.kernel == kernel);
        blames.map(|blame| blame.incident.clone()).collect()
    }

    pub(super) fn setting(&self, kernel: &str) -> Option<(bool, String)> {
        match self.own.get(kernel) {
            Some(on) => Some((on, "set on the node by --kernel".into())),
            None => self.rulings(kernel).min().map(|ruling| (ruling.on, ruling.reason)),
        }
    }

    fn rulings(&self, kernel: &str) -> impl Iterator<Item = Ruling> {
        let Journal { rules, blames, suspects, pardons, .. } = self.journal;
        let off =
            |precaution, reason| Ruling { rank: RuleRank::Blame, on: false, precaution, reason };
        let fleet = (rules.iter())
            .filter(move |rule| rule.kernel == kernel && rule.rank() != RuleRank::Unspecified)
            .filter(|rule| rule.model.is_empty() || rule.model == self.model)
            .map(|r| Ruling {
                rank: r.rank(),
                on: r.on,
                precaution: false,
                reason: r.reason.clone(),
            });
        let stands = move |blame: &&Blame| {
            let lifts = |p: &Pardon| p.kernel == kernel && p.incident == blame.incident;
            blame.kernel == kernel && !pardons.iter().any(lifts)
        };
        let blamed = blames.iter().filter(stands).map(move |blame| {
            let how = if blame.proven { "blamed" } else { "suspected" };
            let label = if blame.drill { " (a drill)" } else { "" };
            off(!blame.proven, format!("{how} in incident {}{label}", blame.incident))
        });
        let suspected = suspects.iter().filter(move |suspect| *suspect == kernel);
        let safe =
            suspected.map(move |_| off(true, "the safe plan, until there is a verdict".into()));
        fleet.chain(blamed).chain(safe)
    }
}

#[cfg(test)]
mod tests {
    use lazaret_proto::KernelRule;

    use super::*;

    fn device() -> Device {
        Device {
            backend: BackendKind::Vulkan,
            id: String::new(),
            name: String::new(),
            class: String::new(),
            features: Vec::new(),
            constants: String::new(),
        }
    }

    fn own(settings: &[&str]) -> Flags {
        let mut flags = Flags::default();
        settings.iter().for_each(|setting| flags.apply(setting).unwrap());
        flags
    }

    fn rule(rank: RuleRank, on: bool, model: &str) -> KernelRule {
        let (kernel, reason) = ("matvec".into(), format!("{rank:?}"));
        KernelRule { kernel, on, rank: rank.into(), model: model.into(), reason }
    }

    fn blame(proven: bool) -> Blame {
        Blame { kernel: "matvec".into(), incident: "7".into(), proven, drill: false }
    }

    #[test]
    fn each_kernel_says_why_it_is_on_or_off() {
        let own = own(&["decode_split=off", "gemm=on", "matvec_qkv=on"]);
        let kernels = Rules { own: &own, lane: None, journal: &Journal::default(), model: "m" }
            .kernels(&device());
        for (name, on, reason) in [
            ("matvec", true, "the default"),
            ("matvec_qkv", true, "set on the node by --kernel"),
            ("decode_split", false, "set on the node by --kernel"),
            ("decode_split_rope", false, "it builds on decode_split, which is off"),
            ("gemm", false, "the device lacks matrices"),
        ] {
            assert_eq!((kernels[name].on, &*kernels[name].reason), (on, reason), "{name}");
        }
    }

    #[test]
    fn each_rank_beats_those_below_it_and_a_tie_goes_to_off() {
        let (mut journal, none) = (Journal::default(), Flags::default());
        let matvec = |own, journal: &Journal| {
            let Kernel { on, reason, .. } =
                &Rules { own, lane: None, journal, model: "m" }.kernels(&device())["matvec"];
            format!("{on} {reason}")
        };
        for (added, expected) in [
            (rule(RuleRank::Brake, false, "other"), "true the default"),
            (rule(RuleRank::Engine, false, ""), "false Engine"),
            (rule(RuleRank::Model, true, "m"), "true Model"),
            (rule(RuleRank::Model, false, ""), "false Model"),
            (rule(RuleRank::Node, true, ""), "true Node"),
        ] {
            journal.rules.push(added);
            assert_eq!(matvec(&none, &journal), expected);
        }
        journal.blames.push(blame(true));
        assert_eq!(matvec(&none, &journal), "false blamed in incident 7");
        for (incident, expected) in [("6", "false blamed in incident 7"), ("7", "true Node")] {
            journal.pardons.push(Pardon { kernel: "matvec".into(), incident: incident.into() });
            assert_eq!(matvec(&none, &journal), expected);
        }
        journal.rules.push(rule(RuleRank::Brake, false, ""));
        assert_eq!(matvec(&none, &journal), "false Brake");
        assert_eq!(matvec(&own(&["matvec=on"]), &journal), "true set on the node by --kernel");
    }

    #[test]
    fn a_node_pinned_to_a_kernel_is_out_if_that_is_blamed_but_not_if_it_is_a_suspect() {
        let out = |pins: &[&str], proven| {
            let journal = Journal { blames: vec![blame(proven)], ..Journal::default() };
            Rules { own: &own(pins), lane: None, journal: &journal, model: "m" }
                .pinned_to_blame(&device())
        };
        assert!(
            out(&["matvec=on"], true).unwrap().contains("pins matvec on (blamed in incident 7)")
        );
        assert_eq!(out(&["matvec=on"], false), None);
        assert_eq!(out(&["matvec_qkv=on"], true), None);
    }
}
