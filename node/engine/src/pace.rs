//! How many rows a step may have without stalling the streams that are running.
//!
//! A step costs a fixed part, and for each row a part that grows with the row's depth. None of the
//! three is known, so the time of the last chunk is scaled by rules that err on the slow side.

use std::time::Duration;

use lazaret_backend::{Role, Step};

/// The depth at which a row is taken to cost double. In real models it is 3,000 or more.
const DOUBLING_DEPTH: f64 = 1024.0;

/// A chunk may always take this many of the streams' own steps. On a device too slow for the
/// target, a shorter one would be little but its fixed part.
const STEPS_ALLOWED: f64 = 1.5;

const LEAST_ROWS: usize = 4;
const UNMEASURED_ROWS: f64 = 32.0;

/// Large chunks are cut to a multiple of this, since kernels work in tiles.
const TILE_ROWS: usize = 32;

/// What the time of a step depends on.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub role: Role,
    rows: usize,
    replays: bool,
    /// The mean, over the rows, of where their spans start.
    depth: f64,
}

impl Size {
    pub fn of(step: &Step) -> Self {
        let depths: usize = step.spans.iter().map(|span| span.start * span.rows()).sum();
        let rows = step.rows();
        let depth = depths as f64 / rows as f64;
        Self { role: step.role, rows, replays: rows > step.spans.len(), depth }
    }
}

#[derive(Clone, Copy)]
struct Chunk {
    seconds: f64,
    rows: f64,
    depth: f64,
}

impl Chunk {
    /// The cost of a row at `depth`. A shallower row is not assumed to be any cheaper.
    fn row_seconds(&self, depth: f64) -> f64 {
        let deeper = (depth + DOUBLING_DEPTH) / (self.depth + DOUBLING_DEPTH);
        self.seconds / self.rows * deeper.max(1.0)
    }
}

pub(crate) struct Pace {
    target: Option<Duration>,
    chunk: Option<Chunk>,
    generated_step: Duration,
}

impl Pace {
    pub fn new(target: Option<Duration>) -> Self {
        Self { target, chunk: None, generated_step: Duration::ZERO }
    }

    pub fn is_on(&self) -> bool {
        self.target.is_some()
    }

    /// How long the last step took that had one row for each stream.
    pub fn generated_step(&self) -> Duration {
        self.generated_step
    }

    pub fn record(&mut self, size: Size, took: Duration) {
        let new = Chunk { seconds: took.as_secs_f64(), rows: size.rows as f64, depth: size.depth };
        // A small, quick chunk is mostly its fixed part, and says nothing of what a row costs.
        let is_small = |old: Chunk| {
            new.seconds <= old.seconds.min(self.seconds())
                && new.seconds > old.row_seconds(new.depth) * new.rows
        };
        match size.role {
            Role::Generated if size.replays => {}
            Role::Generated => self.generated_step = took,
            Role::Prompt if self.chunk.is_some_and(is_small) => {}
            Role::Prompt => self.chunk = Some(new),
        }
    }

    /// The allowance for one step: without bound, unless it is `paced`. It is `shared` when a
    /// chunk and a replay both fall between two tokens of a stream.
    pub fn allowance(&self, paced: bool, shared: bool) -> Allowance {
        let seconds = self.seconds() / if shared { 2.0 } else { 1.0 };
        let unmeasured = Chunk { seconds, rows: UNMEASURED_ROWS, depth: 0.0 };
        let chunk = paced.then_some(self.chunk.unwrap_or(unmeasured));
        Allowance { chunk, seconds, least_rows: LEAST_ROWS }
    }

    fn seconds(&self) -> f64 {
        let target = self.target.unwrap_or_default().as_secs_f64();
        target.max(STEPS_ALLOWED * self.generated_step.as_secs_f64())
    }
}

/// The time that is left in the step being planned.
pub(crate) struct Allowance {
    chunk: Option<Chunk>,
    seconds: f64,
    least_rows: usize,
}

impl Allowance {
    pub fn is_spent(&self) -> bool {
        self.chunk.is_some() && self.seconds <= 0.0 && self.least_rows == 0
    }

    /// Takes as many as it can of `wanted` rows from position `start` on.
    pub fn take(&mut self, start: usize, wanted: usize) -> usize {
        let Some(chunk) = self.chunk.filter(|_| wanted > 0) else { return wanted };
        let each = chunk.row_seconds(start as f64).max(f64::MIN_POSITIVE);
        let affordable = ((self.seconds / each) as usize).max(std::mem::take(&mut self.least_rows));
        if affordable >= wanted {
            self.seconds -= each * wanted as f64;
            return wanted;
        }
        self.seconds = 0.0;
        if affordable < 2 * TILE_ROWS { affordable } else { affordable / TILE_ROWS * TILE_ROWS }
    }
}
