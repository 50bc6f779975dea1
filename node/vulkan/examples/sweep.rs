//! Times the GPU back end under many settings with one load. See `docs/performance.md`.
//!
//! `sweep MODEL < LINES`, where each line is some cases, and then perhaps settings:
//!
//! ```text
//! tg@0 tg@4800 tg32@128 pp512@0 profile off=decode_split shaders=FOLDER {"ahead": 2}
//! ```
//!
//! `tgN@D` is a decode step of N streams at depth D, and `ppN@D` a prompt step of N rows. `sampled`
//! draws with top-p instead of greedily. The cache holds `SWEEP_TOKENS` tokens, by default 16,384.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use lazaret_backend::*;
use lazaret_model::{LoadOptions, Model};
use lazaret_vulkan::{Overrides, VulkanBackend, VulkanOptions, devices};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LIMIT: Duration = Duration::from_secs(600);
const WARMING: Duration = Duration::from_millis(300);
const MEASURED: Duration = Duration::from_millis(50);

struct Sweep {
    backend: VulkanBackend,
    vocab: u64,
    sampling: Sampling,
}

fn main() -> Result<()> {
    let path = std::env::args().nth(1).ok_or("usage: sweep MODEL < LINES")?;
    let graph = Model::open(Path::new(&path), &LoadOptions::default())?.graph;
    let index = devices()?.first().ok_or("there is no GPU")?.index;
    let started = Instant::now();
    let tokens = std::env::var("SWEEP_TOKENS").map_or(Ok(16_384), |tokens| tokens.parse())?;
    let kv = KvRequest { context: None, tokens: Some(tokens) };
    let backend =
        VulkanBackend::open(graph.clone(), &VulkanOptions { index, kv, ..Default::default() })?;
    println!("== {path} on {}, loaded in {:.2?}", backend.device().name, started.elapsed());
    let mut sweep = Sweep { backend, vocab: graph.vocab as u64, sampling: Sampling::GREEDY };
    sweep.fill_cache()?;
    for line in std::io::stdin().lines() {
        let line = line?;
        if let Err(error) = sweep.line(&line) {
            println!("{line}: {error}");
        }
    }
    Ok(())
}

impl Sweep {
    fn line(&mut self, line: &str) -> Result<()> {
        let (words, tuning) = line.split_at(line.find('{').unwrap_or(line.len()));
        let (cases, settings): (Vec<_>, Vec<_>) =
            words.split_whitespace().partition(|word| word.contains('@'));
        let values = |key| settings.iter().filter_map(move |word| word.strip_prefix(key));
        let mut flags = Flags::default();
        values("off=").try_for_each(|name| flags.set(name, false))?;
        self.backend.set_overrides(&Overrides {
            tuning: (!tuning.is_empty()).then(|| tuning.to_owned()),
            shaders: values("shaders=").map(Into::into).next().or(Overrides::default().shaders),
        })?;
        self.backend.set_flags(&flags)?;
        self.sampling = match settings.contains(&"sampled") {
            true => Sampling { temperature: 0.8, top_p: 0.9, ..Sampling::GREEDY },
            false => Sampling::GREEDY,
        };

        let pair = |case| Ok([self.step(case, 0)?, self.step(case, 1)?]);
        let pairs: Vec<_> = cases.iter().copied().map(pair).collect::<Result<_>>()?;
        self.warm_up(&pairs)?;
        let mut report = String::new();
        for (case, steps) in cases.into_iter().zip(pairs) {
            let seconds = self.time(&steps)?;
            report += &format!(
                "{case} {:.0}/s {:.0}us | ",
                steps[0].rows() as f64 / seconds,
                seconds * 1e6
            );
            if settings.contains(&"profile") {
                self.profile(case, &steps)?;
            }
        }
        println!("{report}{} {tuning}", settings.join(" "));
        Ok(())
    }

    fn span(&self, stream: usize, start: usize, rows: usize, seed: u64) -> Span {
        let all = self.backend.limits().capacity.pages;
        let own = (start + rows).div_ceil(PAGE_TOKENS);
        let random = Sampling { seed, choice: stream as u32, ..self.sampling };
        Span {
            slot: Slot(stream as u32),
            start,
            input: Input::Tokens(
                (0..rows)
                    .map(|row| TokenId((random.random_bits(row) % self.vocab) as u32))
                    .collect(),
            ),
            pages: (0..own).map(|page| PageId(((stream * own + page) % all) as u32)).collect(),
            want: Want::Token(Draw::from(random)),
        }
    }

    fn step(&self, case: &str, seed: u64) -> Result<Step> {
        let (name, depth) = case.split_once('@').ok_or("a case is tgN@D or ppN@D")?;
        let (kind, count) = name.split_at_checked(2).ok_or("a case starts with tg or pp")?;
        let (count, depth) = (if count.is_empty() { 1 } else { count.parse()? }, depth.parse()?);
        Ok(match kind {
            "pp" => Step { role: Role::Prompt, spans: vec![self.span(0, depth, count, seed)] },
            _ => Step {
                role: Role::Generated,
                spans: (0..count).map(|i| self.span(i, depth, 1, seed)).collect(),
            },
        })
    }

    /// Gives the cache real values: attention over zeros or NaN takes other paths, and other experts.
    fn fill_cache(&mut self) -> Result<()> {
        let Limits { capacity, prompt_rows, .. } = self.backend.limits();
        let pages = prompt_rows / PAGE_TOKENS;
        for stream in 0..capacity.pages / pages {
            let span = Span {
                slot: Slot(0),
                want: Want::Nothing,
                ..self.span(stream, 0, pages * PAGE_TOKENS, 9)
            };
            self.backend.run(&Step { role: Role::Prompt, spans: vec![span] }, LIMIT)?;
        }
        Ok(())
    }

    /// Compiles every case, and then runs them until the GPU, idle meanwhile, is back at full speed.
    fn warm_up(&mut self, pairs: &[[Step; 2]]) -> Result<()> {
        let mut round =
            || pairs.iter().try_for_each(|[step, _]| self.backend.run(step, LIMIT).map(drop));
        round()?;
        let started = Instant::now();
        while started.elapsed() < WARMING {
            round()?;
        }
        Ok(())
    }

    /// The time of a step, with the next always queued: the median of means over a quarter of the run.
    /// Steps take turns in two frames, which can differ in speed, so each mean is of an even number.
    fn time(&mut self, steps: &[Step; 2]) -> Result<f64> {
        self.backend.run(&steps[0], LIMIT)?;
        self.backend.submit(&steps[1])?;
        let mut ends = vec![Instant::now()];
        while ends.len() < 6 || ends[0].elapsed() < MEASURED {
            self.backend.submit(&steps[ends.len() % 2])?;
            if self.backend.collect(LIMIT)?.contains(&Output::NotFinite) {
                self.backend.collect(LIMIT)?;
                return Err("the logits are not finite".into());
            }
            ends.push(Instant::now());
        }
        self.backend.collect(LIMIT)?;
        let steps = (ends.len() / 4).next_multiple_of(2);
        let mut times: Vec<_> = ends.windows(steps + 1).map(|run| run[steps] - run[0]).collect();
        times.sort();
        Ok(times[times.len() / 2].as_secs_f64() / steps as f64)
    }

    fn profile(&mut self, case: &str, steps: &[Step; 2]) -> Result<()> {
        const RUNS: usize = 6;
        self.backend.take_usage();
        self.backend.set_profiling(true);
        let ran = (0..RUNS).try_for_each(|run| self.backend.run(&steps[run % 2], LIMIT).map(drop));
        self.backend.set_profiling(false);
        ran?;
        for (label, usage) in self.backend.take_usage() {
            let (each, rate) = (
                usage.seconds * 1e6 / usage.dispatches as f64,
                usage.bytes as f64 / usage.seconds / 1e9,
            );
            println!(
                "  {case} {label:<48} {:>3} x {each:>7.1}us {rate:>5.0}GB/s",
                usage.dispatches / RUNS as u64
            );
        }
        Ok(())
    }
}
