//! Audits: under one plan, a request that is run again must give the same bits.

use std::collections::BTreeSet;

use crate::NodeName;

/// One run of the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub node: NodeName,
    /// Of its tokens and their log-probabilities.
    pub digest: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    Agreed,
    /// Another run is needed, on a node that has had none if there is one.
    Undecided,
    /// Each of these should check itself.
    Accused(BTreeSet<NodeName>),
}

/// The chance of auditing a request for which `share` of all work goes to audits. A replay gets
/// nothing from the cache, so a request that did is audited less often.
pub fn chance(share: f64, tokens: u32, cached_tokens: u32) -> f64 {
    share * f64::from(tokens.saturating_sub(cached_tokens)) / f64::from(tokens.max(1))
}

pub fn judge(runs: &[Run]) -> Finding {
    let accuse = |is_wrong: &dyn Fn(&Run) -> bool| {
        Finding::Accused(runs.iter().filter(|run| is_wrong(run)).map(|r| r.node.clone()).collect())
    };
    let is_fickle = |run: &Run| runs.iter().any(|r| r.node == run.node && r.digest != run.digest);
    let is_borne_out =
        |run: &Run| runs.iter().any(|r| r.node != run.node && r.digest == run.digest);
    match runs {
        [] | [_] => Finding::Undecided,
        [first, rest @ ..] if rest.iter().all(|run| run.digest == first.digest) => Finding::Agreed,
        _ if runs.iter().any(is_fickle) => accuse(&is_fickle),
        [_, _] => Finding::Undecided,
        _ => accuse(&|run| !is_borne_out(run)),
    }
}
