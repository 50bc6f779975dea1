//! The operations of ZAYA1's attention that look back along the sequence.
//!
//! They need the Q, K and V products of the two positions before a row, which the cache's keys and
//! values do not give back. So each page has a *history* beside them: those products for the last
//! [`HISTORY`] positions written in it, in `f32`, at `position % HISTORY`. A full page thus holds
//! all that the next one needs, and whoever shares or copies pages need know nothing more.

use crate::{TensorId, Value};

/// The positions that a page's history holds.
pub const HISTORY: usize = 2;

/// A layer's Q, K and V products. Side by side, in that order, they are its *channels*. Before
/// position 0 every channel is zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Projected {
    pub q: Value,
    pub k: Value,
    pub v: Value,
    pub layer: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Queries,
    Keys,
}

/// Makes the queries or the keys. For a head whose channels are `x`, at position `t`:
///
/// ```text
/// y(t) = earlier * x(t - 1) + current * x(t) + bias
/// z    = [y(t - 1), y(t)] · mixing + mixing bias + mean
/// out  = z / sqrt(mean(z²)) * gain
/// ```
///
/// A query's `mean` is that of its own `x(t)` and its KV head's. A key's is that of its queries' means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Convolve {
    pub from: Projected,
    pub side: Side,
    /// Five rows over the channels of Q and K: earlier, current, bias, mixing bias and gain.
    pub channels: TensorId,
    /// For each head of Q and K, a row for each of its `2 * head_dim` inputs, with a column for
    /// each output.
    pub mixing: TensorId,
    pub out: Value,
}

/// Makes the values: the first half of V's channels at this position, and the second at the last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delay {
    pub from: Projected,
    pub out: Value,
}
