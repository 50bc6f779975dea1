//! Whose turn it is on a connection: the server's, if it is at work on any of the requests.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::exchange::Exchange;
use super::lock;

pub(super) struct Activity {
    state: Mutex<State>,
    pub evicted: Notify,
}

struct State {
    /// One at most in HTTP/1. hyper allows 200 in HTTP/2.
    exchanges: Vec<Arc<Exchange>>,
    /// When the last exchange ended, or else when the connection opened.
    rested: Instant,
}

/// Keeps an exchange on its connection's list.
pub(super) struct Entry {
    pub exchange: Arc<Exchange>,
    activity: Arc<Activity>,
}

impl Activity {
    pub fn new() -> Self {
        let state = State { exchanges: Vec::new(), rested: Instant::now() };
        Self { state: Mutex::new(state), evicted: Notify::new() }
    }

    pub fn begin(self: &Arc<Self>) -> Entry {
        let exchange = Arc::<Exchange>::default();
        lock(&self.state).exchanges.push(exchange.clone());
        Entry { exchange, activity: self.clone() }
    }

    /// Since when it has been the client's turn, if it is.
    pub fn waiting_since(&self) -> Option<Instant> {
        let state = lock(&self.state);
        let later = |latest: Instant, it: &Arc<Exchange>| Some(latest.max(it.waiting_since()?));
        state.exchanges.iter().try_fold(state.rested, later)
    }

    /// Ends the work on each reply that nobody reads. The connection's other requests go on.
    pub fn cut_stalled(&self, limit: Duration) {
        let exchanges = lock(&self.state).exchanges.clone();
        exchanges.iter().for_each(|exchange| exchange.cut_if_stalled(limit));
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut state = lock(&self.activity.state);
        state.exchanges.retain(|other| !Arc::ptr_eq(other, &self.exchange));
        state.rested = Instant::now();
    }
}
