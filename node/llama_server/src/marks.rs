//! The lines by which a llama-server's output shows that its GPU has faulted.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::{Cause, Failure};

/// The ticks for which a mark is held before it is weighed. The server may log an answer that
/// quotes one before that answer's tokens have arrived.
const HEARING_TICKS: u32 = 2;

/// The server may log a request for this long after it has ended.
const ECHO: Duration = Duration::from_secs(5);

/// "Compute error" is not among them: a full cache or an operation that the device lacks gives it.
const MARKS: [Mark; 7] = [
    Mark("HSA_STATUS_ERROR_MEMORY_FAULT", Cause::DeviceLost),
    Mark("AMDGPU memory access fault", Cause::DeviceLost),
    Mark("AMDGPU hardware exception", Cause::DeviceLost),
    Mark("wait for HRX graph replay commands failed", Cause::DeviceLost),
    Mark("HRX returned NaN logits", Cause::Nan),
    Mark("ErrorDeviceLost", Cause::DeviceLost),
    Mark("DeviceLostError", Cause::DeviceLost),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark(&'static str, Cause);

impl Mark {
    pub fn all_in(text: &[u8]) -> Vec<Self> {
        let text = String::from_utf8_lossy(text);
        MARKS.into_iter().filter(|mark| text.contains(mark.0)).collect()
    }

    pub fn failure(self) -> Failure {
        self.1.with(format!("llama-server reported a fault of the GPU: {}", self.0))
    }
}

/// Finds marks in output that comes in pieces, with or without ends of lines.
#[derive(Default)]
pub(crate) struct Scanner(Vec<u8>);

impl Scanner {
    pub fn take(&mut self, piece: &[u8]) -> Vec<Mark> {
        self.0.extend_from_slice(piece);
        let found = Mark::all_in(&self.0);
        let longest = MARKS.iter().map(|mark| mark.0.len()).max().unwrap_or(0);
        let kept = if found.is_empty() { longest } else { 0 };
        self.0.drain(..self.0.len().saturating_sub(kept));
        found
    }
}

/// Tells the server's own marks from those that it has only copied out of a request.
#[derive(Default)]
pub(crate) struct Witness {
    heard: Vec<Mark>,
    ticks: u32,
    /// Those that ended requests have quoted, and when they ended.
    quoted: Vec<(Mark, Instant)>,
    /// Those of each slot's last request, which a verbose server logs as it begins the next.
    left: BTreeMap<usize, Vec<Mark>>,
}

impl Witness {
    pub fn hear(&mut self, mark: Mark) {
        if !self.heard.contains(&mark) {
            self.heard.push(mark);
        }
    }

    pub fn is_in_doubt(&self) -> bool {
        !self.heard.is_empty()
    }

    /// A request has left `slot`. If the server never began it, the one before is still there.
    pub fn remember(&mut self, slot: usize, quoted: &[Mark], was_begun: bool) {
        let left = self.left.entry(slot).or_default();
        left.retain(|mark| !quoted.contains(mark));
        left.extend(quoted);
        self.quoted.retain(|(mark, _)| !left.contains(mark));
        self.quoted.extend(left.iter().map(|&mark| (mark, Instant::now())));
        left.retain(|mark| !was_begun || quoted.contains(mark));
    }

    pub fn left_in(&self, slot: usize) -> &[Mark] {
        self.left.get(&slot).map_or(&[], Vec::as_slice)
    }

    /// Called at each tick, with what running requests quote. It gives a mark that counts.
    pub fn weigh(&mut self, running: &[Mark]) -> Option<Mark> {
        self.ticks += 1;
        if self.ticks < HEARING_TICKS {
            return None;
        }
        self.quoted.retain(|(_, ended)| ended.elapsed() < ECHO);
        let is_echo = |mark: &Mark| self.quoted.iter().any(|(quoted, _)| quoted == mark);
        let own = self.heard.iter().copied().find(|mark| !running.contains(mark) && !is_echo(mark));
        self.testify();
        own
    }

    /// The marks that have yet to be weighed.
    pub fn testify(&mut self) -> Vec<Mark> {
        self.ticks = 0;
        std::mem::take(&mut self.heard)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_these_lines_mark_a_fault() {
        let causes = |line: &str| Vec::from_iter(Mark::all_in(line.as_bytes()).iter().map(|m| m.1));
        for line in [
            "queue aborted with HSA_STATUS_ERROR_MEMORY_FAULT",
            "AMDGPU memory access fault at 0x7f00",
            "AMDGPU hardware exception on agent 1",
            "ggml_hrx: wait for HRX graph replay commands failed: aborted",
            "vk::Queue::submit: ErrorDeviceLost",
            "terminate called after throwing an instance of 'vk::DeviceLostError'",
        ] {
            assert_eq!(causes(line), [Cause::DeviceLost], "{line}");
        }
        assert_eq!(causes("E HRX returned NaN logits"), [Cause::Nan]);
        assert_eq!(causes("E srv update_slots: Compute error. ret = -3"), []);
    }

    #[test]
    fn a_quotation_stays_with_its_slot_until_the_server_has_begun_another_request() {
        let mut witness = Witness::default();
        witness.remember(1, &MARKS[..1], true);
        witness.remember(1, &[], false);
        assert_eq!((witness.left_in(0), witness.left_in(1)), (&[][..], &MARKS[..1]));
        witness.remember(1, &[], true);
        assert_eq!(witness.left_in(1), []);
    }

    #[test]
    fn each_mark_is_found_once_wherever_the_output_is_cut() {
        for mark in MARKS {
            let line = format!("E ggml: {}: and more\nCompute error\n", mark.0);
            for cut in 0..line.len() {
                let (mut scanner, (head, tail)) =
                    (Scanner::default(), line.as_bytes().split_at(cut));
                assert_eq!([scanner.take(head), scanner.take(tail)].concat(), [mark]);
            }
        }
    }
}
