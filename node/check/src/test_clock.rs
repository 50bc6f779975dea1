//! A clock for tests of speed, which moves by a formula and so gives the same times on any machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lazaret_backend::{BackendKind, Flags, Step};

const STEP: Duration = Duration::from_millis(1);
const ROW: Duration = Duration::from_micros(20);
const TOKEN_ATTENDED: Duration = Duration::from_nanos(100);

/// What each kernel that is off adds to a step.
const KERNEL_OFF_SHARE: f64 = 0.02;

#[derive(Clone, Default)]
pub struct TestClock {
    nanoseconds: Arc<AtomicU64>,
}

impl TestClock {
    /// It counts only on a node that takes drills.
    pub fn is_wanted() -> bool {
        std::env::var_os("LAZARET_TEST_CLOCK").is_some_and(|value| value == "1")
    }

    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Ordering::Relaxed))
    }

    pub(crate) fn advance(&self, by: Duration) {
        self.nanoseconds.fetch_add(by.as_nanos() as u64, Ordering::Relaxed);
    }

    pub(crate) fn cost(step: &Step, backend: BackendKind, flags: &Flags) -> Duration {
        let attended: usize = step.spans.iter().map(|span| span.rows() * span.end()).sum();
        Self::cost_of(step.rows(), attended, backend, flags)
    }

    pub fn cost_of(rows: usize, attended: usize, backend: BackendKind, flags: &Flags) -> Duration {
        let off = backend.tuned().iter().filter(|variant| !flags.allow(variant)).count();
        let time = STEP + ROW * rows as u32 + TOKEN_ATTENDED.mul_f64(attended as f64);
        time.mul_f64(1.0 + KERNEL_OFF_SHARE * off as f64)
    }
}
