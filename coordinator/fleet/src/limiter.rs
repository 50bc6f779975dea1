//! Decides whether a key may begin another request.
//!
//! Each rate is a debt that is paid off evenly, so a key may spend a minute's worth at once. The
//! quota is an argument and not state, so that changing it forgets nothing.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const MINUTE_MILLIS: u128 = 60_000;

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub requests_per_minute: Option<NonZeroU32>,
    /// Of prompts and answers together.
    pub tokens_per_minute: Option<NonZeroU32>,
    pub concurrency: Option<NonZeroU32>,
}

/// The limit that was met, and for a rate, how long until a request would pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exceeded {
    Requests(NonZeroU32, Duration),
    Tokens(NonZeroU32, Duration),
    Concurrency(NonZeroU32),
}

/// Its times are counted from any one moment.
#[derive(Debug, Default)]
pub struct Limiter {
    requests: Debt,
    tokens: Debt,
    running: u32,
}

#[derive(Debug, Default)]
struct Debt {
    /// In 60,000ths, of which a millisecond pays off a whole number.
    owed: u128,
    at_millis: u128,
}

impl Limiter {
    /// A request that is refused costs nothing. One that is not must be ended.
    pub fn begin(&mut self, quota: Quota, now: Duration) -> Result<(), Exceeded> {
        let requests = self.requests.wait(quota.requests_per_minute, now);
        let tokens = self.tokens.wait(quota.tokens_per_minute, now);
        match (requests, tokens) {
            (Some((rate, wait)), other) if other.is_none_or(|(_, other)| other <= wait) => {
                return Err(Exceeded::Requests(rate, wait));
            }
            (_, Some((rate, wait))) => return Err(Exceeded::Tokens(rate, wait)),
            _ => {}
        }
        if let Some(most) = quota.concurrency.filter(|most| self.running >= most.get()) {
            return Err(Exceeded::Concurrency(most));
        }
        self.requests.add(1, quota.requests_per_minute, now);
        self.running += 1;
        Ok(())
    }

    pub fn end(&mut self) {
        self.running = self.running.saturating_sub(1);
    }

    /// Tokens are known only afterwards, so they may overdraw, and later requests wait for that.
    pub fn spend(&mut self, tokens: u64, quota: Quota, now: Duration) {
        self.tokens.add(tokens, quota.tokens_per_minute, now);
    }

    pub fn running(&self) -> u32 {
        self.running
    }
}

impl Debt {
    fn add(&mut self, count: u64, rate: Option<NonZeroU32>, now: Duration) {
        let Some(rate) = rate else { return self.owed = 0 };
        let at_millis = now.as_millis().max(self.at_millis);
        let paid = (at_millis - self.at_millis) * u128::from(rate.get());
        let owed = self.owed.saturating_sub(paid) + u128::from(count) * MINUTE_MILLIS;
        *self = Self { owed, at_millis };
    }

    /// How long until there is room for one more, if there is none now.
    fn wait(&mut self, rate: Option<NonZeroU32>, now: Duration) -> Option<(NonZeroU32, Duration)> {
        self.add(0, rate, now);
        let per_minute = u128::from(rate?.get());
        let excess = self.owed.saturating_sub((per_minute - 1) * MINUTE_MILLIS);
        let millis = u64::try_from(excess.div_ceil(per_minute)).unwrap_or(u64::MAX);
        rate.zip((millis > 0).then(|| Duration::from_millis(millis)))
    }
}
