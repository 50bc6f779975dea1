//! The scheduler: which rows go into each step.
//!
//! It plans ahead of the device. [`Scheduler::next_step`] may be called again before the last
//! step's outputs are known, and rests on steps running in the order that it gave them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use lazaret_backend::{Limits, Mask, Output, PAGE_TOKENS, PageId, Role, Slot, Span, Step};
use lazaret_grammar::{GrammarError, Task};
use serde::{Deserialize, Serialize};

use crate::pace::{Pace, Size};
use crate::pages::{PageTable, PrefixKey};
use crate::request::require;
use crate::sequence::{Running, Sequence};
use crate::{Event, Refusal, Request, RequestId};

/// The engine's own limits, beside the back end's. None of them alters a bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// How many requests may wait to start.
    pub queue: usize,
    /// A step that takes longer has hung.
    pub step_timeout: Duration,
    /// While streams are running, chunks of prompts are cut to take about this long. With none they
    /// are as large as the back end allows, and the steps are the same on every run.
    pub longest_stall: Option<Duration>,
}

impl Settings {
    /// For an engine whose streams people read.
    pub fn serving(step_timeout: Duration) -> Self {
        Self { step_timeout, longest_stall: Some(Duration::from_millis(100)), ..Self::default() }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self { queue: 1024, step_timeout: Duration::from_secs(600), longest_stall: None }
    }
}

/// How busy the engine is, and has been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub running: usize,
    pub waiting: usize,
    pub available_pages: usize,
    pub preemptions: u64,
}

pub struct Scheduler {
    limits: Limits,
    vocab: usize,
    queue: usize,
    pages: PageTable,
    free_slots: Vec<Slot>,
    /// Requests whose grammars are not ready. They hold up none of those that wait.
    compiling: BTreeMap<RequestId, Sequence>,
    waiting: BTreeMap<RequestId, Sequence>,
    running: BTreeMap<RequestId, Running>,
    /// For each step not yet completed, oldest first, whose its spans are.
    in_flight: VecDeque<(Vec<RequestId>, Size)>,
    pace: Pace,
    last_role: Role,
    preemptions: u64,
    events: Vec<(RequestId, Event)>,
    tasks: Vec<(RequestId, Task)>,
}

type Spans = Vec<(RequestId, Span)>;

impl Scheduler {
    pub fn new(limits: Limits, vocab: usize, settings: Settings) -> Self {
        Self {
            limits,
            vocab,
            queue: settings.queue,
            pages: PageTable::new(limits.capacity.pages),
            free_slots: (0..Self::streams(&limits) as u32).rev().map(Slot).collect(),
            compiling: BTreeMap::new(),
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            in_flight: VecDeque::new(),
            pace: Pace::new(settings.longest_stall),
            last_role: Role::Generated,
            preemptions: 0,
            events: Vec::new(),
            tasks: Vec::new(),
        }
    }

    /// How many requests run at once: as many as can each have a row in every step.
    pub fn streams(limits: &Limits) -> usize {
        limits.slots.min(limits.outputs).min(limits.generated_rows)
    }

    pub fn add(&mut self, id: RequestId, request: Request) -> Result<(), Refusal> {
        require(self.sequence(id).is_none(), "another request has this id")?;
        let request = request.checked(self.limits.capacity.context, self.vocab)?;
        let waiting = self.load().waiting;
        if waiting >= self.queue {
            return Err(Refusal::QueueFull(waiting));
        }
        let compile = request.grammar.clone().map(|g| Task::Compile(g, request.generated.clone()));
        let sequence = Sequence::new(request);
        match (sequence.finish(), compile) {
            (Some(finish), _) => self.events.push((id, Event::Finished(finish))),
            (None, Some(task)) => {
                self.tasks.push((id, task));
                self.compiling.insert(id, sequence);
            }
            (None, None) => drop(self.waiting.insert(id, sequence)),
        }
        Ok(())
    }

    /// The work that grammars need. The outcome of each task is for [`Self::set_mask`].
    pub fn take_tasks(&mut self) -> Vec<(RequestId, Task)> {
        std::mem::take(&mut self.tasks)
    }

    /// Lets a request under a grammar draw its next token, or ends it.
    pub fn set_mask(&mut self, id: RequestId, mask: Result<Mask, GrammarError>) {
        let Some(sequence) = self.sequence(id) else { return };
        match mask {
            Ok(mask) => sequence.mask = Some(mask),
            Err(error) => {
                self.events.push((id, Event::Refused(Refusal::Grammar(error))));
                self.cancel(id);
            }
        }
        if let Some(sequence) = self.compiling.remove(&id) {
            self.events.push((id, Event::Compiled));
            self.waiting.insert(id, sequence);
        }
    }

    /// How long it is worth waiting for masks before the next step is planned without their rows.
    pub fn patience(&self) -> Duration {
        // The wait is free while the device has work. Otherwise it is paid for by a larger batch.
        self.pace.generated_step() / if self.in_flight.is_empty() { 8 } else { 2 }
    }

    /// No later step has a row of this request. One that has already ended is ignored.
    pub fn cancel(&mut self, id: RequestId) {
        if self.sequence(id).is_some_and(|sequence| sequence.has_grammar) {
            self.tasks.push((id, Task::Forget));
        }
        self.compiling.remove(&id);
        self.waiting.remove(&id);
        if let Some(running) = self.running.get_mut(&id) {
            running.ended = true;
            if running.spans_in_flight == 0 {
                self.unseat(id);
            }
        }
    }

    /// Keeps a request's rows from `position` on out of every step, or with `None` lets them run.
    pub fn hold(&mut self, id: RequestId, position: Option<usize>) {
        if let Some(sequence) = self.sequence(id) {
            sequence.hold = position;
        }
    }

    /// The next step, or none if nothing can run until a step completes or a request arrives.
    ///
    /// The roles take turns, so a running stream waits for one chunk of prompts at most.
    pub fn next_step(&mut self) -> Option<Step> {
        if self.in_flight.len() >= self.limits.steps_in_flight {
            return None;
        }
        let roles = match self.last_role {
            Role::Prompt => [Role::Generated, Role::Prompt],
            Role::Generated => [Role::Prompt, Role::Generated],
        };
        for role in roles {
            let spans = match role {
                Role::Prompt => self.prompt_spans(),
                Role::Generated => self.generated_spans()?,
            };
            if !spans.is_empty() {
                let (ids, spans) = spans.into_iter().unzip();
                let step = Step { role, spans };
                self.in_flight.push_back((ids, Size::of(&step)));
                self.last_role = role;
                return Some(step);
            }
        }
        None
    }

    /// Takes the outputs of the oldest step in flight, and the time that the device spent on it.
    pub fn complete(&mut self, outputs: Vec<Output>, took: Duration) {
        let Some((ids, size)) = self.in_flight.pop_front() else { return };
        self.pace.record(size, took);
        for (id, output) in ids.into_iter().zip(outputs) {
            let Some(running) = self.running.get_mut(&id) else { continue };
            running.spans_in_flight -= 1;
            // A row may have been queued before its request was seen to end. Its token is dropped.
            if !running.ended
                && let Some(event) = running.accept(output)
            {
                let finish = running.sequence.finish();
                running.ended = finish.is_some();
                match &event {
                    _ if !running.sequence.has_grammar => {}
                    _ if running.ended => self.tasks.push((id, Task::Forget)),
                    Event::Token(sampled) => self.tasks.push((id, Task::Advance(sampled.token))),
                    _ => {}
                }
                self.events.push((id, event));
                self.events.extend(finish.map(|finish| (id, Event::Finished(finish))));
            }
            if running.ended && running.spans_in_flight == 0 {
                self.unseat(id);
            }
        }
    }

    /// Forgets all that is in the cache, so that running requests are replayed from their first
    /// token. No step may be in flight.
    pub fn forget_cache(&mut self) {
        while self.requeue_youngest() {}
        self.pages = PageTable::new(self.limits.capacity.pages);
    }

    /// Whose the spans of the oldest step in flight are.
    pub fn oldest_in_flight(&self) -> Option<&[RequestId]> {
        self.in_flight.front().map(|(ids, _)| ids.as_slice())
    }

    pub fn take_events(&mut self) -> Vec<(RequestId, Event)> {
        std::mem::take(&mut self.events)
    }

    pub fn load(&self) -> Load {
        Load {
            running: self.running.len(),
            waiting: self.waiting.len() + self.compiling.len(),
            available_pages: self.pages.available(),
            preemptions: self.preemptions,
        }
    }

    fn sequence(&mut self, id: RequestId) -> Option<&mut Sequence> {
        let running = self.running.get_mut(&id).map(|running| &mut running.sequence);
        running.or_else(|| self.waiting.get_mut(&id)).or_else(|| self.compiling.get_mut(&id))
    }

    fn is_paced(&self) -> bool {
        self.pace.is_on() && self.running.values().any(Running::is_streaming)
    }

    /// Fills a step with prompts in order of arrival: those begun, then those that wait.
    fn prompt_spans(&mut self) -> Spans {
        let paced = self.is_paced();
        // Streams that are waiting for their masks would otherwise sit behind two chunks.
        if paced && self.in_flight.back().is_some_and(|(_, size)| size.role == Role::Prompt) {
            return Vec::new();
        }
        let begun = self.running.iter().filter(|(_, running)| running.rows_ready(Role::Prompt) > 0);
        let mut begun = begun.map(|(&id, _)| id).collect::<Vec<_>>().into_iter();
        let (mut spans, mut filled) = (Vec::new(), Vec::new());
        let (mut room, mut outputs) = (self.limits.prompt_rows, self.limits.outputs);
        let shared = paced && self.running.values().any(Running::will_replay);
        let mut allowance = self.pace.allowance(paced, shared);
        while room.min(outputs) > 0
            && !allowance.is_spent()
            && let Some(id) = begun.next().or_else(|| self.admit(&filled))
            && let Some(running) = self.running.get_mut(&id)
        {
            let rows = running.rows_ready(Role::Prompt).min(room).min(running.rows_within(outputs));
            let rows = allowance.take(running.position(), rows);
            if rows > 0 {
                let span = running.next_span(rows);
                filled.extend(running.filled_by(&span));
                room -= rows;
                outputs -= span.outputs().max(1);
                spans.push((id, span));
            }
        }
        // Only now: a span may read what earlier steps wrote, but not what its neighbours write.
        filled.into_iter().for_each(|(page, key)| self.pages.publish(page, key));
        spans
    }

    /// Starts the oldest waiting request, if there is room for all the tokens that it has.
    fn admit(&mut self, filling: &[(PageId, PrefixKey)]) -> Option<RequestId> {
        let &slot = self.free_slots.last()?;
        let oldest = self.waiting.first_entry()?;
        let keys = oldest.get().reusable_keys();
        let found = self.pages.find(keys);
        // If this very step writes the next page that it needs, it gets that page free by waiting.
        if filling.iter().any(|(_, key)| Some(key) == keys.get(found.len())) {
            return None;
        }
        // Without a page to spare for each of the others, it would be pre-empted at once.
        let spare = self.running.values().filter(|running| running.may_grow()).count();
        let pages = self.pages.claim(&found, oldest.get().pages_to_start(), spare)?;

        let (id, mut sequence) = oldest.remove_entry();
        let cached_tokens = found.len() * PAGE_TOKENS;
        if !std::mem::replace(&mut sequence.started, true) {
            self.events.push((id, Event::Started { cached_tokens }));
        }
        self.free_slots.pop();
        self.running.insert(id, Running::new(sequence, slot, pages, cached_tokens));
        Some(id)
    }

    /// A row for every stream, and what rows are left for those that replay. None if pages have
    /// run out and the steps in flight must complete before any can be taken back.
    fn generated_spans(&mut self) -> Option<Spans> {
        while self.running.values().filter(|r| r.needs_a_page()).count() > self.pages.available() {
            if !self.in_flight.is_empty() {
                return None;
            }
            self.requeue_youngest();
            self.preemptions += 1;
        }
        let is_ready = |running: &Running| running.rows_ready(Role::Generated) > 0;
        let streams = self.running.values().filter(|running| is_ready(running)).count();
        let mut spare_rows = self.limits.generated_rows - streams;
        let mut spans = Vec::with_capacity(streams);
        let mut allowance = self.pace.allowance(self.is_paced(), self.last_role == Role::Prompt);
        for (&id, running) in self.running.iter_mut().filter(|(_, running)| is_ready(running)) {
            if running.needs_a_page() {
                running.pages.extend(self.pages.take());
            }
            let more = (running.rows_ready(Role::Generated) - 1).min(spare_rows);
            let more = allowance.take(running.position(), more);
            spare_rows -= more;
            spans.push((id, running.next_span(1 + more)));
        }
        Some(spans)
    }

    fn requeue_youngest(&mut self) -> bool {
        let Some(&id) = self.running.keys().next_back() else { return false };
        let sequence = self.unseat(id);
        self.waiting.extend(sequence.map(|sequence| (id, sequence)));
        true
    }

    fn unseat(&mut self, id: RequestId) -> Option<Sequence> {
        let running = self.running.remove(&id)?;
        self.pages.release(&running.pages);
        self.free_slots.push(running.slot);
        Some(running.sequence)
    }
}
