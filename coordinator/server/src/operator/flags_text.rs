//! Flags and their changes as text for a terminal.

use std::collections::{BTreeMap, BTreeSet};

use lazaret_fleet::flags::{Change, Rulebook};

use super::incidents::time;
use super::table::{NOTHING, align, printable};
use super::{AmendmentReport, Effect, FlagReport, FlagSite};

const NODES_NAMED: usize = 12;

/// A line for each kernel, and then, for each that is not simply on, its rules and its nodes.
pub fn flags_text(flags: &[FlagReport]) -> String {
    let mut rows =
        vec![["KERNEL", "ON", "OFF", "DISPATCHES", "WHAT IT DOES"].map(String::from).to_vec()];
    let mut details = String::new();
    for flag in flags {
        let count = |on| flag.nodes.iter().filter(|site| site.on == on).count().to_string();
        let dispatches = flag.nodes.iter().fold(0_u64, |sum, it| sum.saturating_add(it.dispatches));
        let figures = match flag.nodes.is_empty() {
            true => [NOTHING; 3].map(String::from),
            false => [count(true), count(false), dispatches.to_string()],
        };
        rows.push([&[printable(&flag.kernel)], &figures[..], &[printable(&flag.summary)]].concat());
        let lines = flag_details(flag);
        if !lines.is_empty() {
            details += &format!("\n{}\n{}", printable(&flag.kernel), indented(lines));
        }
    }
    align(&rows) + &details
}

fn flag_details(flag: &FlagReport) -> Vec<String> {
    let rules = flag.rules.iter().map(|it| {
        let idle = if it.reaches == 0 { " (it reaches no node that has this kernel)" } else { "" };
        format!("rule: {}{}{idle}", it.rule, because(&it.rule.why))
    });
    let rollouts = flag.rollouts.iter().map(|id| format!("rollout {id} is under way"));
    let lines: Vec<_> = rules.chain(rollouts).collect();
    let is_plain = |site: &FlagSite| site.on && !site.pinned && !site.pending;
    if lines.is_empty() && flag.nodes.iter().all(is_plain) {
        return lines;
    }
    let state = |site: &FlagSite| {
        let pinned = if site.pinned { ", pinned" } else { "" };
        format!("{}{pinned} ({})", on_or_off(site.on), site.reason)
    };
    let pending = |site: &FlagSite| {
        let lost = if site.lost { ", and is lost" } else { "" };
        site.pending.then(|| format!("yet to turn it {}{lost}", on_or_off(!site.on)))
    };
    let retry = |site: &FlagSite| {
        Some(format!(
            "worth `lazaret rollout start {}=on`, as {}",
            flag.kernel,
            site.retry.as_ref()?
        ))
    };
    let facts = flag.nodes.iter().flat_map(|site| {
        let facts = [Some(state(site)), pending(site), retry(site)].into_iter().flatten();
        facts.map(|fact| (fact, &*site.model, &*site.node))
    });
    [lines, grouped(facts)].concat()
}

pub fn amendment_text(report: &AmendmentReport) -> String {
    let (mut text, would) = (String::new(), report.dry_run);
    match &report.change {
        None => text += "The rules are so already.\n",
        Some(change) if would => text += &format!("Would {}\n", printable(&change.what)),
        Some(change) => text += &format!("Change {}: {}\n", change.number, printable(&change.what)),
    }
    text += &indented(report.change.iter().flat_map(differences).collect());
    for id in &report.rollouts_ended {
        text += &format!("Rollout {id} {} rolled back.\n", if would { "would be" } else { "is" });
    }
    let lists = [
        (if would { "Would change" } else { "Changed" }, &report.changed),
        (if would { "Would not change" } else { "Not changed" }, &report.unchanged),
        ("Pending", &report.pending),
    ];
    for (title, effects) in lists.iter().filter(|(_, effects)| !effects.is_empty()) {
        let fact = |Effect { kernel, on, reason, .. }: &Effect| match on {
            Some(on) => format!("{kernel} {} ({reason})", on_or_off(*on)),
            None => format!("{kernel} ({reason})"),
        };
        let facts = effects.iter().map(|it| (fact(it), &*it.model, &*it.node));
        text += &format!("{title}:\n{}", indented(grouped(facts)));
    }
    if report.change.is_some() && lists.iter().all(|(_, effects)| effects.is_empty()) {
        text += "It selects no node that is in the fleet now.\n";
    }
    text
}

/// Newest first.
pub fn log_text(log: &[Change]) -> String {
    let entry = |change: &Change| {
        let Change { number, author, what, .. } = change;
        let title = format!("{number}  {}  {}  {what}", time(change.unix_millis), author.who);
        printable(&(title + &because(&author.why))) + "\n" + &indented(differences(change))
    };
    if log.is_empty() {
        "No flag has been changed.\n".into()
    } else {
        log.iter().map(entry).collect()
    }
}

fn differences(change: &Change) -> Vec<String> {
    let lines = |sign: char, book: &Rulebook| -> Vec<String> {
        let rules = book.rules.iter().map(|rule| format!("{sign} {rule}{}", because(&rule.why)));
        let pardons = book.pardons.iter().map(|it| {
            format!(
                "{sign} {} is cleared of incident {}, for {}",
                it.kernel, it.incident, it.selector
            )
        });
        rules.chain(pardons).collect()
    };
    [lines('-', &change.removed), lines('+', &change.added)].concat()
}

/// Each fact once for each model, with the nodes that it is true of.
pub(super) fn grouped<'a>(facts: impl Iterator<Item = (String, &'a str, &'a str)>) -> Vec<String> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for (fact, model, node) in facts {
        groups.entry((model, fact)).or_default().insert(node);
    }
    let line = |((model, fact), nodes): ((_, _), BTreeSet<_>)| {
        let named = nodes.iter().copied().take(NODES_NAMED).collect::<Vec<_>>().join(", ");
        let more = nodes.len().checked_sub(NODES_NAMED).filter(|&more| more > 0);
        let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
        format!("{model} on {named}{more}: {fact}")
    };
    groups.into_iter().map(line).collect()
}

pub(super) fn indented(lines: Vec<String>) -> String {
    lines.iter().map(|line| format!("    {}\n", printable(line))).collect()
}

pub(super) fn because(why: &str) -> String {
    if why.is_empty() { String::new() } else { format!(": {why}") }
}

pub(super) fn on_or_off(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}
