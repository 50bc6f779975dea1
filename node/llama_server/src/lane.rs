//! Requests on their way through the servers.

mod binding;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::{BackendKind, Capacity, Flags, Limits, PAGE_TOKENS, PlanHash, Role, Sampled};
use lazaret_check::{Drill, TestClock};
use lazaret_engine::{Event, Load, Refusal, Request, RequestId, StepTime};
use lazaret_grammar::Compiler;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tracing::warn;

use crate::drawing::{Drawing, Note, State};
use crate::drills::Occasion;
use crate::lexicon::Lexicon;
use crate::marks::Witness;
use crate::process::{Servers, Sign};
use crate::slots::Slots;
use crate::{Cause, DECODE_SPLIT, Failure, Setup};

const TICK: Duration = Duration::from_millis(250);

/// Answers that outlast this wait for new flags go on from their tokens, on the new server.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Command {
    Add(RequestId, Box<Request>),
    Cancel(RequestId),
    /// Answered by [`News::Bound`], after a drain and a restart if HRX's variable changes.
    Bind(Flags),
    /// All the drills in force. Only a node that takes drills sends it.
    Drill(Vec<Drill>),
}

pub enum News {
    /// It comes at every tick while there is work, since the lane tells a hang itself.
    Progress(Vec<(RequestId, Event)>, Load, Option<StepTime>),
    Bound(PlanHash),
    /// How many hand-overs have been proven, and how many have failed.
    HandOvers(u64, u64),
}

struct Running {
    /// It gains each token drawn.
    request: Request,
    slot: usize,
    /// Tells its notes from those that an earlier drawing of the request left behind.
    serial: u64,
    is_compiling: bool,
    is_started: bool,
    is_generating: bool,
    _task: JoinSet<()>,
}

pub struct Lane {
    setup: Setup,
    flags: Flags,
    step_timeout: Duration,
    lexicon: Arc<Lexicon>,
    servers: Servers,
    slots: Slots,
    waiting: BTreeMap<RequestId, Request>,
    running: BTreeMap<RequestId, Running>,
    serials: u64,
    notes: (UnboundedSender<Letter>, UnboundedReceiver<Letter>),
    events: Vec<(RequestId, Event)>,
    step: Option<StepTime>,
    /// Flags that wait for the servers to drain, and until when.
    bindings: Vec<(Flags, Instant)>,
    drills: Vec<Drill>,
    has_test_clock: bool,
    witness: Witness,
    /// Counted in ticks and not by the clock, so that a pause of this process is no hang.
    silence: Duration,
    hand_overs: (u64, u64),
    fault_at_start: Option<Failure>,
}

type Letter = (RequestId, u64, Note);

impl Lane {
    /// A server that faults at once with `decode_split` on is started without it, and the fault
    /// is then the first thing served. That gives the node an engine to blame, not a failed load.
    pub async fn start(
        setup: Setup,
        flags: Flags,
        tokenizer: impl Into<Compiler>,
        step_timeout: Duration,
    ) -> Result<Self, Failure> {
        let lexicon =
            Arc::new(Lexicon::new(tokenizer.into()).map_err(|why| Cause::Unusable.with(why))?);
        let mut safe = flags.clone();
        safe.set_substring(DECODE_SPLIT, false);
        let has_suspect = setup.device.backend == BackendKind::Hrx && safe != flags;
        let start = |flags| Servers::start(&setup, flags, &lexicon, step_timeout);
        let (servers, fault_at_start) = match start(&flags).await {
            Err(fault) if has_suspect => (start(&safe).await?, Some(fault)),
            started => (started?, None),
        };
        Ok(Self {
            slots: Slots::new(setup.slots),
            setup,
            flags,
            step_timeout,
            lexicon,
            servers,
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            serials: 0,
            notes: unbounded_channel(),
            events: Vec::new(),
            step: None,
            bindings: Vec::new(),
            drills: Vec::new(),
            has_test_clock: false,
            witness: Witness::default(),
            silence: Duration::ZERO,
            hand_overs: (0, 0),
            fault_at_start,
        })
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn limits(&self) -> Limits {
        let (context, slots) = (self.servers.context, self.setup.slots);
        Limits {
            capacity: Capacity { context, pages: slots * context.div_ceil(PAGE_TOKENS) },
            prompt_rows: context,
            generated_rows: slots,
            outputs: slots,
            slots,
            steps_in_flight: 1,
        }
    }

    /// Serves until it fails, or with None until `commands` closes. No server is left either way.
    pub async fn serve(
        mut self,
        mut commands: UnboundedReceiver<Command>,
        mut tell: impl FnMut(News),
    ) -> Option<Failure> {
        let failure = self.work(&mut commands, &mut tell).await.err();
        self.servers.end().await;
        failure
    }

    async fn work(
        &mut self,
        commands: &mut UnboundedReceiver<Command>,
        tell: &mut impl FnMut(News),
    ) -> Result<(), Failure> {
        self.fault_at_start.take().map_or(Ok(()), Err)?;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let (is_busy, hand_overs) = (!self.running.is_empty(), self.hand_overs);
            tokio::select! {
                // A mark comes before the tokens that it spoils.
                biased;
                Some(sign) = self.servers.signs.recv() => match sign {
                    Sign::Mark(mark) => self.witness.hear(mark),
                    exit => return Err(self.inquest(Some(exit), Cause::Crash.with("it died")).await),
                },
                _ = ticks.tick(), if is_busy || self.witness.is_in_doubt() => self.tick().await?,
                command = commands.recv() => match command {
                    Some(command) => self.obey(command),
                    None => return Ok(()),
                },
                Some(letter) = self.notes.1.recv() => self.read(letter).await?,
            }
            if self.hand_overs != hand_overs {
                tell(News::HandOvers(self.hand_overs.0, self.hand_overs.1));
            }
            if self.witness.is_in_doubt() {
                continue;
            }
            self.bind(tell).await?;
            if self.bindings.is_empty() {
                self.seat_waiting();
            }
            tell(self.progress());
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Add(id, request) => match self.check(*request) {
                Ok(request) => drop(self.waiting.insert(id, request)),
                Err(refusal) => self.events.push((id, Event::Refused(refusal))),
            },
            Command::Cancel(id) => drop(self.waiting.remove(&id).or_else(|| self.unseat(id))),
            Command::Bind(flags) => self.bindings.push((flags, Instant::now() + DRAIN_TIMEOUT)),
            Command::Drill(drills) => {
                (self.drills, self.has_test_clock) = (drills, TestClock::is_wanted())
            }
        }
    }

    fn check(&self, request: Request) -> Result<Request, Refusal> {
        let unscored = request.scoring.filter(|it| it.start.max(1) < request.prompt.len());
        let lacking = match (request.embed, unscored) {
            (false, None) => return request.checked(self.servers.context, self.lexicon.len()),
            (true, _) => "embeddings",
            (_, Some(_)) => "a prompt's log-probabilities",
        };
        Err(Refusal::Invalid(format!(
            "{lacking} need a native node, and this one runs llama-server"
        )))
    }

    fn seat_waiting(&mut self) {
        while let Some(next) = self.waiting.first_entry()
            && let Some(seat) = self.slots.take(next.get())
        {
            self.serials += 1;
            let ((id, request), serial) = (next.remove_entry(), self.serials);
            let notes = self.notes.0.clone();
            let drawing = Drawing {
                request: request.clone(),
                seat,
                decode: self.servers.decode.clone(),
                hand_over: self.servers.hand_over.clone(),
                lexicon: self.lexicon.clone(),
                patience: self.step_timeout / 3,
                tell: Box::new(move |note| drop(notes.send((id, serial, note)))),
                state: State::default(),
            };
            let running = Running {
                is_compiling: request.grammar.is_some(),
                is_started: false,
                is_generating: false,
                request,
                slot: seat.slot,
                serial,
                _task: JoinSet::from_iter([drawing.run()]),
            };
            self.running.insert(id, running);
        }
    }

    fn unseat(&mut self, id: RequestId) -> Option<Request> {
        let Running { request, slot, is_generating, .. } = self.running.remove(&id)?;
        self.slots.give_back(slot, &request);
        self.witness.remember(slot, &self.lexicon.quotations(&request), is_generating);
        Some(request)
    }

    async fn read(&mut self, (id, serial, note): Letter) -> Result<(), Failure> {
        self.silence = Duration::ZERO;
        let Some(running) = self.running.get_mut(&id).filter(|it| it.serial == serial) else {
            return Ok(());
        };
        match note {
            Note::Reading(half, cached) => {
                self.slots.claim(running.slot, half, &running.request);
                if !std::mem::replace(&mut running.is_started, true) {
                    let cached_tokens = cached.min(running.request.prompt.len());
                    self.events.push((id, Event::Started { cached_tokens }));
                }
            }
            Note::Token(sampled, took) => self.take_token(id, sampled, took).await?,
            Note::HandedOver(true) => self.hand_overs.0 += 1,
            Note::HandedOver(false) => {
                warn!("a hand-over failed, so the decoding server read the prompt again");
                self.hand_overs.1 += 1;
            }
            Note::Event(event) => {
                running.is_compiling = false;
                if event != Event::Compiled {
                    self.unseat(id);
                }
                self.events.push((id, event));
            }
            Note::Failed(failure) => return Err(self.inquest(None, failure).await),
        }
        Ok(())
    }

    async fn take_token(
        &mut self,
        id: RequestId,
        mut sampled: Sampled,
        mut took: Option<Duration>,
    ) -> Result<(), Failure> {
        let (dispatch, batch) = (&self.setup.options.dispatch, self.running.len());
        let Some(running) = self.running.get_mut(&id) else { return Ok(()) };
        let is_on = &|kernel: &str| dispatch.disabled_by(&self.flags, kernel).is_none();
        let (request, step_timeout) = (&running.request, self.step_timeout);
        if self.has_test_clock {
            let attended = batch * (request.prompt.len() + request.generated.len());
            let backend = self.setup.device.backend;
            took = Some(TestClock::cost_of(batch, attended, backend, &self.flags));
        }
        let occasion = Occasion { request, batch, is_on, step_timeout };
        occasion.undergo(&self.drills, &mut sampled, &mut took).await?;
        running.request.generated.push(sampled.token);
        running.is_generating = true;
        self.events.push((id, Event::Token(sampled)));

        // A step draws for every stream, and is counted by the oldest one's token.
        let spans = self.running.iter().filter(|(_, it)| it.is_generating).map(|(&id, it)| {
            let end = it.request.prompt.len() + it.request.generated.len() - 1;
            (id, end - 1..end)
        });
        let spans: Vec<_> = spans.collect();
        if spans[0].0 == id {
            self.step = took.map(|took| StepTime { role: Role::Generated, took, spans });
        }
        Ok(())
    }

    fn progress(&mut self) -> News {
        let pages = |it: &Running| {
            (it.request.prompt.len() + it.request.generated.len()).div_ceil(PAGE_TOKENS)
        };
        let used: usize = self.running.values().map(pages).sum();
        let load = Load {
            running: self.running.len(),
            waiting: self.waiting.len(),
            available_pages: self.limits().capacity.pages.saturating_sub(used),
            ..Load::default()
        };
        News::Progress(std::mem::take(&mut self.events), load, self.step.take())
    }
}
