//! The guides of all of an engine's requests, and the threads that do their work.
//!
//! Compiling has threads of its own, so that no mask queues behind a large schema. No thread is
//! started, and no trie is built, until the first grammar comes.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, anyhow};
use lazaret_backend::{Mask, TokenId};

use crate::{Compiler, Grammar, GrammarError, Guide};

const COMPILING_THREADS: usize = 4;
const MOST_MASKING_THREADS: usize = 8;

/// llguidance recurses along a grammar's rules, and running out of stack would end the process.
/// Only what is used of this takes memory.
pub(crate) const STACK_BYTES: usize = 256 << 20;

/// A request has one task under way at a time. All but `Forget` lead to a mask.
#[derive(Debug)]
pub enum Task {
    /// With the answer so far.
    Compile(Grammar, Vec<TokenId>),
    Advance(TokenId),
    Forget,
}

type Job = Box<dyn FnOnce() + Send>;

/// Jobs hold this weakly, so the work for a request that has gone is skipped.
type Place = Mutex<Option<Guide>>;

type Outcome = Result<Mask, GrammarError>;

pub struct Guides<Id> {
    compiler: Arc<Compiler>,
    compilers: Pool,
    maskers: Pool,
    places: BTreeMap<Id, Arc<Place>>,
    /// The requests that wait for a mask, and whether it is their first.
    pending: BTreeMap<Id, bool>,
    sender: Sender<(Id, Weak<Place>, Outcome)>,
    outcomes: Receiver<(Id, Weak<Place>, Outcome)>,
}

impl<Id: Copy + Ord + Send + 'static> Guides<Id> {
    pub fn new(compiler: impl Into<Compiler>) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let (sender, outcomes) = channel();
        Self {
            compiler: Arc::new(compiler.into()),
            compilers: Pool::new("grammar-compile", COMPILING_THREADS),
            maskers: Pool::new("grammar-mask", (cores / 2).clamp(1, MOST_MASKING_THREADS)),
            places: BTreeMap::new(),
            pending: BTreeMap::new(),
            sender,
            outcomes,
        }
    }

    pub fn start(&mut self, id: Id, task: Task) {
        match task {
            Task::Compile(grammar, generated) => {
                let compiler = Arc::clone(&self.compiler);
                self.places.insert(id, Arc::default());
                self.queue(id, true, move |place| {
                    place.insert(compiler.guide(grammar)?).advance(&generated)
                });
            }
            Task::Advance(token) => self.queue(id, false, move |place| {
                place.as_mut().context("it was never compiled")?.advance(&[token])
            }),
            Task::Forget => {
                self.pending.remove(&id);
                // Freeing a large grammar takes longer than a GPU's step.
                if let Some(place) = self.places.remove(&id) {
                    let _ = self.maskers.run(Box::new(|| drop(place)));
                }
            }
        }
    }

    /// Whether any mask is still to come.
    pub fn is_busy(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Whether one is to come that needs no compiling, and so should be quick.
    pub fn is_masking(&self) -> bool {
        self.pending.values().any(|&first| !first)
    }

    /// The next mask, if one is ready within `patience`.
    pub fn next(&mut self, patience: Duration) -> Option<(Id, Outcome)> {
        while self.is_busy() {
            let (id, place, outcome) = self.outcomes.recv_timeout(patience).ok()?;
            if self.places.get(&id).is_some_and(|own| Arc::as_ptr(own) == place.as_ptr()) {
                self.pending.remove(&id);
                return Some((id, outcome));
            }
        }
        None
    }

    fn queue(
        &mut self,
        id: Id,
        first: bool,
        work: impl FnOnce(&mut Option<Guide>) -> Outcome + Send + 'static,
    ) {
        let Some(place) = self.places.get(&id).map(Arc::downgrade) else { return };
        let (sender, weak) = (self.sender.clone(), place.clone());
        let job = move || {
            let Some(place) = weak.upgrade() else { return };
            let outcome = work(&mut place.lock().unwrap_or_else(PoisonError::into_inner));
            let _ = sender.send((id, weak, outcome));
        };
        self.pending.insert(id, first);
        let pool = if first { &mut self.compilers } else { &mut self.maskers };
        if let Err(error) = pool.run(Box::new(job)) {
            let error = anyhow!("no thread can be started for it: {error}");
            let _ = self.sender.send((id, place, Err(error.into())));
        }
    }
}

/// Its threads end when it is dropped.
struct Pool {
    name: &'static str,
    threads: usize,
    jobs: Option<Sender<Job>>,
}

impl Pool {
    fn new(name: &'static str, threads: usize) -> Self {
        Self { name, threads, jobs: None }
    }

    fn run(&mut self, job: Job) -> io::Result<()> {
        let jobs = match &self.jobs {
            Some(jobs) => jobs,
            None => self.jobs.insert(self.spawn()?),
        };
        jobs.send(job).map_err(|_| io::Error::other("its threads have ended"))
    }

    fn spawn(&self) -> io::Result<Sender<Job>> {
        let (sender, jobs) = channel::<Job>();
        let jobs = Arc::new(Mutex::new(jobs));
        for _ in 0..self.threads {
            let jobs = Arc::clone(&jobs);
            let next = move || jobs.lock().ok()?.recv().ok();
            let builder = thread::Builder::new().name(self.name.into()).stack_size(STACK_BYTES);
            builder.spawn(|| std::iter::from_fn(next).for_each(|job| job()))?;
        }
        Ok(sender)
    }
}
