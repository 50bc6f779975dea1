//! Speed, measured as llama-bench measures it, but through the real engine.
//!
//! Each stream first runs `depth` random tokens, untimed, and is held there. The clock then covers
//! either a prompt of further random tokens (`pp`) or generated tokens (`tg`), for all streams.

mod report;

use std::collections::HashSet;
use std::time::Instant;

use lazaret_backend::{KvRequest, PAGE_TOKENS, Sampling, TokenId};
use lazaret_engine::{Engine, EngineFault, Event, Refusal, Request, RequestId, Scheduler};
pub use report::{KernelProfile, Measurement, TABLE_HEADING};
use serde::Serialize;

#[derive(Clone, Debug)]
pub struct Bench {
    /// Zero skips the `pp` tests.
    pub prompt_tokens: usize,
    /// Zero skips the `tg` tests.
    pub generated_tokens: usize,
    pub depths: Vec<usize>,
    pub streams: Vec<usize>,
    pub repeats: usize,
    pub sampling: Sampling,
    /// Whether each test runs once more, with every kernel timed.
    pub profile: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Test {
    #[serde(rename = "pp")]
    Prompt,
    #[serde(rename = "tg")]
    Generate,
}

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Case {
    pub test: Test,
    pub depth: usize,
    pub streams: usize,
    /// The timed tokens of each stream.
    pub tokens: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    #[error("there is nothing to measure: give -p or -n a number above 0")]
    NoTests,
    #[error("--streams {asked} is more than this device runs at once, which is {most}")]
    TooManyStreams { asked: usize, most: usize },
    #[error(
        "this run needs --ctx-size {context} and --kv-tokens {tokens}: raise them, or leave them out"
    )]
    NoRoom { context: usize, tokens: usize },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Fault(#[from] EngineFault),
}

impl Case {
    /// Where the clock starts. A generated token needs a prompt of at least one token before it.
    fn start(&self) -> usize {
        match self.test {
            Test::Prompt => self.depth,
            Test::Generate => self.depth.max(1),
        }
    }

    /// The timed rows, and the token drawn after the last of them.
    fn context(&self) -> usize {
        self.start().saturating_add(self.tokens).saturating_add(1)
    }

    fn kv_tokens(&self) -> usize {
        self.context()
            .div_ceil(PAGE_TOKENS)
            .saturating_mul(PAGE_TOKENS)
            .saturating_mul(self.streams)
    }
}

impl Bench {
    pub fn cases(&self) -> Result<Vec<Case>, BenchError> {
        let tests = [(Test::Prompt, self.prompt_tokens), (Test::Generate, self.generated_tokens)];
        let mut cases = Vec::new();
        for &streams in &self.streams {
            for &depth in &self.depths {
                let wanted = tests.into_iter().filter(|&(_, tokens)| tokens > 0);
                cases.extend(wanted.map(|(test, tokens)| Case { test, depth, streams, tokens }));
            }
        }
        if cases.is_empty() { Err(BenchError::NoTests) } else { Ok(cases) }
    }

    /// Fills in what the user left open with just what the run needs.
    pub fn size(&self, asked: KvRequest) -> Result<KvRequest, BenchError> {
        let cases = self.cases()?;
        let most = |need: fn(&Case) -> usize| cases.iter().map(need).max().unwrap_or(0);
        let (context, tokens) = (most(Case::context), most(Case::kv_tokens));
        if asked.context.unwrap_or(context) < context || asked.tokens.unwrap_or(tokens) < tokens {
            return Err(BenchError::NoRoom { context, tokens });
        }
        let (context, tokens) = (asked.context.or(Some(context)), asked.tokens.or(Some(tokens)));
        Ok(KvRequest { context, tokens })
    }

    /// Measures each case in turn, on an engine of [`Bench::size`].
    pub fn run(
        &self,
        engine: &mut Engine,
        vocab: usize,
    ) -> Result<impl Iterator<Item = Result<Measurement, BenchError>>, BenchError> {
        let most = Scheduler::streams(&engine.backend().limits());
        if let Some(&asked) = self.streams.iter().find(|&&streams| streams > most) {
            return Err(BenchError::TooManyStreams { asked, most });
        }
        let mut runner = Runner { engine, vocab, sampling: self.sampling, requests: 0 };
        Ok(self.cases()?.into_iter().map(move |case| {
            let _warm_up = runner.time(case)?;
            let samples = (0..self.repeats).map(|_| runner.time(case)).collect::<Result<_, _>>()?;
            let mut measurement = Measurement::new(case, samples, runner.distinct_tokens());
            if self.profile {
                runner.prepare(case)?;
                measurement.profile = Some(KernelProfile::list(runner.engine.profile()?));
            }
            Ok(measurement)
        }))
    }
}

struct Runner<'a> {
    engine: &'a mut Engine,
    vocab: usize,
    sampling: Sampling,
    requests: u64,
}

impl Runner<'_> {
    /// Tokens a second, over all streams.
    fn time(&mut self, case: Case) -> Result<f64, BenchError> {
        self.prepare(case)?;
        let start = Instant::now();
        self.engine.run_until_idle()?;
        Ok((case.tokens * case.streams) as f64 / start.elapsed().as_secs_f64())
    }

    /// Brings every stream to where the clock starts, with nothing in flight.
    ///
    /// A stream's depth is the same each time, so that the prefix cache has it. What follows cannot
    /// come from there: a request takes nothing from the cache past its hold.
    fn prepare(&mut self, case: Case) -> Result<(), BenchError> {
        let first = self.requests;
        for stream in 0..case.streams {
            let id = RequestId(self.requests);
            self.requests += 1;
            let mut request = Request::new(self.random(0, stream, case.start()), 1);
            request.sampling = Sampling { seed: id.0, ..self.sampling };
            match case.test {
                Test::Prompt => {
                    request.prompt.extend(self.random(self.requests, stream, case.tokens));
                }
                Test::Generate => {
                    request.generated = self.random(self.requests, stream, 1);
                    request.max_tokens += case.tokens;
                }
            }
            // Streams that shared pages would read less memory than real ones do.
            request.cache_salt = stream.to_le_bytes().to_vec();
            self.engine.add(id, request)?;
            self.engine.hold(id, Some(case.start()));
        }
        self.engine.run_until_idle()?;
        self.engine.take_events();
        (first..self.requests).for_each(|id| self.engine.hold(RequestId(id), None));
        Ok(())
    }

    fn random(&self, seed: u64, stream: usize, count: usize) -> Vec<TokenId> {
        let counter = Sampling { seed, choice: stream as u32, ..Sampling::GREEDY };
        let token = |position| TokenId((counter.random_bits(position) % self.vocab as u64) as u32);
        (0..count).map(token).collect()
    }

    fn distinct_tokens(&mut self) -> usize {
        let drawn = self.engine.take_events().into_iter().filter_map(|(_, event)| match event {
            Event::Token(sampled) => Some(sampled.token),
            _ => None,
        });
        drawn.collect::<HashSet<_>>().len()
    }
}
