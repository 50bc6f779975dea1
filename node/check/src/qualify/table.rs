//! A finding as Markdown, which reads as well in a terminal as in a pull request.

use std::fmt;

use super::finding::{Finding, Judgement, Numerics, Verdict, role_name};
use super::samples::Speed;
use crate::canary::Comparison;

type Row = [String; 4];

impl Finding {
    fn rows(&self) -> Vec<Row> {
        let sides = [&self.on, &self.off];
        let mut rows = vec![
            [format!("`{}`", self.kernel), "on".into(), "off".into(), "on / off".into()],
            row("Dispatches in one request", sides.map(|side| Some(side.dispatches?.to_string()))),
        ];
        let mut add = |name: &str, cell: &dyn Fn(&Numerics) -> Option<String>| {
            let cells = sides.map(|side| side.numerics.as_ref().and_then(cell));
            rows.extend(cells.iter().any(Option::is_some).then(|| row(name, cells)));
        };
        add("Repeats that agree", &|n| Some(format!("{} of {}", n.repeats_agreeing, n.repeats)));
        for (role, is_prompt) in [("Generated", false), ("Prompt", true)] {
            let of = |n: &Numerics| if is_prompt { n.prompt } else { n.generated };
            add(&format!("{role} tokens: KL from the CPU (limit)"), &|n| of(n).map(kl_and_limit));
            add("... its 99th percentile", &|n| Some(figure(of(n)?.closeness.kl_p99)));
            add("... same top token", &|n| Some(format!("{:.1}%", 100.0 * of(n)?.closeness.top_1)));
        }
        add("Answers that end in a loop", &|n| Some(format!("{} of {}", n.loops, n.free_answers)));
        if let Some(gap) = self.deep_gap {
            let name = format!("KL of on from off, to depth {}", self.depth);
            rows.push([name, String::new(), String::new(), kl_and_limit(gap)]);
        }
        rows.extend(self.speeds.iter().flat_map(speed_rows));
        rows
    }
}

fn row(name: &str, cells: [Option<String>; 2]) -> Row {
    let [on, off] = cells.map(|cell| cell.unwrap_or("-".into()));
    [name.to_owned(), on, off, String::new()]
}

fn kl_and_limit(comparison: Comparison) -> String {
    format!("{} ({:.4})", figure(comparison.closeness.kl), comparison.limit)
}

fn figure(kl: f64) -> String {
    match kl {
        0.0 => "0".into(),
        ..1e-3 => format!("{kl:.1e}"),
        _ => format!("{kl:.4}"),
    }
}

fn speed_rows(speed: &Speed) -> Vec<Row> {
    let cell = |rate: f64, cliff: Option<f64>| {
        let rate = format!("{rate:.*}", usize::from(rate < 100.0));
        cliff.map_or(rate.clone(), |rise| format!("**cliff, {:+.0}%** {rate}", 100.0 * rise))
    };
    let role = role_name(speed.role);
    let depths = speed.depths.iter().map(|at| {
        let (on, off) = (cell(at.on, at.cliff_on), cell(at.off, at.cliff_off));
        [format!("Tokens/s, {role} from {}", at.depth), on, off, format!("{:.2}", at.on / at.off)]
    });
    let name = format!("... over all depths, in {} rounds", speed.rounds);
    let ratio = format!("{:.3} ± {:.3}", speed.ratio, speed.ratio * speed.ratio_error);
    depths.chain([[name, String::new(), String::new(), ratio]]).collect()
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let [a, b, c, d] = [0, 1, 2, 3].map(|column| width(column).unwrap_or(0));
        for (index, [name, on, off, ratio]) in rows.iter().enumerate() {
            writeln!(f, "| {name:a$} | {on:>b$} | {off:>c$} | {ratio:>d$} |")?;
            if index == 0 {
                writeln!(f, "|-{0:-<a$}-|-{0:-<b$}:|-{0:-<c$}:|-{0:-<d$}:|", "")?;
            }
        }
        writeln!(f)?;
        let numerics = [&self.on, &self.off].into_iter().flat_map(|side| &side.numerics);
        let compared: Vec<_> = numerics.flat_map(|n| [n.generated, n.prompt]).flatten().collect();
        if let Some(first) = compared.first() {
            let (tokens, depth) = (first.closeness.tokens, self.reference_depth);
            write!(f, "KL is over {tokens} forced tokens in each role, to a depth of {depth}.")?;
            match compared.iter().find_map(|comparison| comparison.noise) {
                Some(noise) => writeln!(f, " The model's noise is {}.\n", figure(noise))?,
                None => writeln!(f, "\n")?,
            }
        }
        writeln!(f, "- On: {}\n- Off: {}", self.judge(true), self.judge(false))
    }
}

impl fmt::Display for Judgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.verdict {
            Verdict::Passed => "passed",
            Verdict::Inconclusive => "**inconclusive**",
            Verdict::Refused => "**refused**",
        })?;
        self.reasons.iter().try_for_each(|reason| write!(f, "\n  - {reason}"))
    }
}
