//! Incidents as text: for a terminal, and for a bug report.

use jiff::Timestamp;

use super::table::{NOTHING, align, printable};
use super::{IncidentReport, IncidentSummary};

/// Of the requests served since the last good check. The JSON has all that were kept.
const REQUESTS_SHOWN: usize = 10;
const INDENT: &str = "    ";

pub fn incidents_table(incidents: &[IncidentSummary]) -> String {
    if incidents.is_empty() {
        return "There have been no incidents.\n".into();
    }
    let titles = ["ID", "OPENED", "NODE", "MODEL", "FAULT", "VERDICT", "KERNEL", "TO DO"];
    let row = |it: &IncidentSummary| {
        let (opened, fault) = (time(it.opened_unix_millis), fault(it));
        let verdict = it.verdict.as_deref().unwrap_or("(open)");
        let [kernel, action] = [&it.kernel, &it.action].map(|it| it.as_deref().unwrap_or(NOTHING));
        cells([&it.id, &opened, &it.node, &it.model, &fault, verdict, kernel, action])
    };
    align(&[cells(titles)].into_iter().chain(incidents.iter().map(row)).collect::<Vec<_>>())
}

pub fn incident_text(incident: &IncidentReport) -> String {
    let summary = &incident.summary;
    let mut text = printable(&format!("Incident {} on {}", summary.id, summary.node)) + "\n";
    for (title, rows) in sections(incident).into_iter().chain([("Requests", requests(incident))]) {
        text += &section(&format!("\n{title}\n"), &rows);
    }
    text
}

/// Markdown for a bug report. It leaves out the lists of requests, which are the operator's own.
pub fn incident_bundle(incident: &IncidentReport) -> String {
    let mut text = String::from("# A Lazaret incident\n");
    for (title, rows) in sections(incident) {
        // Indented, a node's words are code to Markdown, whatever they hold.
        text += &section(&format!("\n## {title}\n\n"), &rows);
    }
    text
}

fn section(heading: &str, rows: &[Vec<String>]) -> String {
    let lines: String = align(rows).lines().map(|line| format!("{INDENT}{line}\n")).collect();
    if rows.is_empty() { lines } else { heading.to_owned() + &lines }
}

fn sections(incident: &IncidentReport) -> [(&'static str, Vec<Vec<String>>); 4] {
    let began = incident.summary.opened_unix_millis;
    let timeline = incident.timeline.iter().map(|moment| {
        let seconds = (moment.unix_millis as f64 - began as f64) / 1000.0;
        cells([&format!("{seconds:+.1} s"), &moment.what])
    });
    let experiments = incident.experiments.iter().map(|it| {
        let off = if it.kernels_off.is_empty() { NOTHING.into() } else { it.kernels_off.join(",") };
        cells([&it.work, &format!("{} of {}", it.failures, it.runs), &it.steps.to_string(), &off])
    });
    let titles = (!incident.experiments.is_empty())
        .then(|| cells(["WORK", "RUNS FAILED", "STEPS", "KERNELS OFF"]));
    [
        ("Outcome", outcome(incident)),
        ("Timeline", timeline.collect()),
        ("Experiments", titles.into_iter().chain(experiments).collect()),
        ("Evidence", incident.evidence.iter().map(|(name, fact)| cells([name, fact])).collect()),
    ]
}

fn outcome(incident: &IncidentReport) -> Vec<Vec<String>> {
    let summary = &incident.summary;
    let verdict = match (&summary.verdict, summary.kernel.as_ref().or(incident.request_id.as_ref()))
    {
        (Some(verdict), Some(culprit)) => format!("{verdict}: {culprit}"),
        (Some(verdict), None) => verdict.clone(),
        (None, _) => "none yet".into(),
    };
    let cost = incident.speed_cost.map(|cost| {
        let direction = if cost < 0.0 { "faster" } else { "slower" };
        format!("generating is {:.0}% {direction}", cost.abs() * 100.0)
    });
    let class_rule = "the kernel is off for this model on every node of the class";
    let rows = [
        ("Fault", Some(format!("{}: {}", fault(summary), incident.detail))),
        ("Verdict", Some(verdict)),
        ("Remedy", incident.remedy.clone()),
        ("Rule", incident.off_for_class.then(|| class_rule.into())),
        ("Cost", cost),
        ("To do", Some(summary.action.clone().unwrap_or("nothing".into()))),
        ("Opened", Some(time(summary.opened_unix_millis))),
        ("Model", Some(summary.model.clone())),
        ("Class", Some(incident.device_class.clone())),
        ("Plan", Some(incident.plan_hash.clone())),
        ("Version", Some(incident.node_version.clone())),
    ];
    rows.into_iter().filter_map(|(name, value)| Some(cells([name, &value?]))).collect()
}

fn requests(incident: &IncidentReport) -> Vec<Vec<String>> {
    let list = |title: &str, count: u64, ids: &[String]| {
        let shown = &ids[ids.len().saturating_sub(REQUESTS_SHOWN)..];
        let rest =
            if ids.len() > shown.len() { ", the last of them below (--json has more)" } else { "" };
        let heading = cells([&format!("{title}: {count}{rest}")]);
        [vec![heading], shown.iter().map(|id| cells([&format!("{INDENT}{id}")])).collect()].concat()
    };
    let (running, since) = (&incident.requests_running, &incident.requests_since_check);
    let served =
        list("Served since the last good check", incident.requests_since_check_count, since);
    [list("Running at the fault", running.len() as u64, running), served].concat()
}

fn fault(incident: &IncidentSummary) -> String {
    format!("{}{}", incident.fault, if incident.drill { " (drill)" } else { "" })
}

pub(super) fn time(unix_millis: u64) -> String {
    let known = Timestamp::from_second((unix_millis / 1000) as i64);
    known.map_or(NOTHING.into(), |time| time.to_string())
}

fn cells<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(printable).to_vec()
}
