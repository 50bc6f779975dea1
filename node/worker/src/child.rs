//! The engine's process: loads one model, then runs requests until it fails or its node goes.

use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use lazaret_backend::{Flags, LoadError, Witness};
use lazaret_check::{Drill, Drilled, TestClock};
use lazaret_engine::{Engine, EngineFault, Request, RequestId, Settings};
use lazaret_graph::Graph;
use lazaret_loader::{Hashes, Layout};
use rustix::process::{Signal, getpid, kill_process};

use crate::messages::{Contents, FromEngine, Launch, LoadFailure, Ready, ToEngine};
use crate::process::forbid_core_dumps;
use crate::session::TICK;
use crate::{convert, pipe};

const BACKGROUND_NICENESS: i32 = 10;

/// The whole life of an engine's process, whose standard input is the pipe to its node.
pub fn run_engine() -> io::Result<()> {
    forbid_core_dumps()?;
    // It would otherwise be listed as `exe`, after the link that it was started by.
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"lazaret-engine")?;

    let node = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    if node.local_addr().is_err() {
        return Err(io::Error::other("only a node starts an engine: run `lazaret serve` instead"));
    }
    let mut reader = BufReader::new(node.try_clone()?);
    let launch: Launch = pipe::read(&mut reader)?;
    if launch.background {
        // Threads that start later inherit it. It fails only if the node is nicer still.
        let _ = rustix::process::setpriority_process(None, BACKGROUND_NICENESS);
    }
    let (sender, commands) = mpsc::channel();
    thread::Builder::new().name("node-pipe".into()).spawn(move || {
        while pipe::read(&mut reader).is_ok_and(|command| sender.send(command).is_ok()) {}
        // The node has gone. An orderly exit would run a driver's clean-up, which can hang.
        let _ = kill_process(getpid(), Signal::KILL);
    })?;

    let node = Node(Arc::new(Mutex::new(node)));
    if launch.only_gauge {
        let gauge = launch.options.gauge(launch.needs_gpu).map_err(|error| error.to_string());
        return node.tell(&FromEngine::Gauged(gauge));
    }
    if let Some(options) = &launch.llama_server {
        return crate::llama_server::run(options, &launch, commands, &|news| node.tell(news));
    }
    match load(&launch, &node) {
        Ok((mut loaded, ready)) => {
            node.tell(&FromEngine::Ready(Box::new(ready)))?;
            loaded.serve(&commands, &node)
        }
        Err(failure) => node.tell(&FromEngine::CannotLoad(failure)),
    }
}

/// The pipe's writing end, shared with the thread that hashes.
#[derive(Clone)]
struct Node(Arc<Mutex<UnixStream>>);

impl Node {
    fn tell(&self, message: &FromEngine) -> io::Result<()> {
        pipe::write(&*self.0.lock().unwrap_or_else(PoisonError::into_inner), message)
    }
}

struct Loaded {
    engine: Engine,
    graph: Arc<Graph>,
    hashes: Hashes,
    drills: Sender<Vec<Drill>>,
}

fn load(launch: &Launch, node: &Node) -> Result<(Loaded, Ready), LoadFailure> {
    let options = &launch.options;
    let model = options.read(&launch.path).map_err(|e| LoadFailure::Files(e.to_string()))?;
    let (graph, node) = (model.graph.clone(), node.clone());
    let tokenizer = convert::tokenizer(&model.card, graph.vocab);
    // Not a scoped thread: a model that does not fit is refused without waiting for its hash.
    let hashing = thread::spawn(move || {
        let hashes = Hashes::new(&model)?;
        let (hash, vocab) = (hashes.content(), model.graph.vocab);
        node.tell(&FromEngine::Read(Box::new(Contents { hash, vocab, card: model.card })))?;
        io::Result::Ok(hashes)
    });

    let layout = Layout::choose(&graph, options, launch.needs_gpu)?;
    let pci_address = layout.has_gpu().then(|| layout.device_choice.pci_address()).flatten();
    let mut backend = layout.open(options)?;
    backend.warm_up().map_err(LoadError::from)?;
    let hashes = (hashing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        .map_err(|error| LoadFailure::Files(format!("cannot hash this program: {error}")))?;

    let (drills, orders) = mpsc::channel();
    let clock = (launch.allow_drills && TestClock::is_wanted()).then(TestClock::default);
    if launch.allow_drills {
        let drilled = Drilled::new(backend, orders, getrandom::u64().unwrap_or_default());
        backend = Box::new(match &clock {
            Some(clock) => drilled.with_clock(clock.clone(), options.flags.clone()),
            None => drilled,
        });
    }

    let step_timeout = launch.step_timeout.unwrap_or(layout.step_timeout());
    let ready = Ready {
        plan_hash: hashes.plan(&graph, backend.device(), backend.plan()),
        build: hashes.build(),
        device: backend.device().clone(),
        choice: layout.device_choice,
        pci_address,
        sharing: layout.sharing,
        has_gpu: layout.has_gpu(),
        hardware: layout.is_hardware(),
        memory_bytes: layout.memory_bytes(backend.limits().capacity.pages)?,
        cpu_fallback: layout.cpu_fallback,
        limits: backend.limits(),
        step_timeout,
    };
    let mut engine = Engine::new(backend, graph.vocab, Settings::serving(step_timeout));
    if let Some(clock) = clock {
        engine = engine.with_clock(move || clock.now());
    }
    Ok((
        Loaded {
            engine: engine.with_tokenizer(convert::compiler(tokenizer)),
            graph,
            hashes,
            drills,
        },
        ready,
    ))
}

impl Loaded {
    fn serve(&mut self, commands: &Receiver<ToEngine>, node: &Node) -> io::Result<()> {
        let (mut busy, mut counted) = (false, Instant::now());
        // Warming up served nobody.
        self.engine.take_dispatches();
        loop {
            // With nothing to run it sleeps here, and uses no CPU.
            let first = if busy { None } else { Some(commands.recv().map_err(io::Error::other)?) };
            for command in first.into_iter().chain(commands.try_iter()) {
                if let Err(fault) = self.obey(command, node)? {
                    return node.tell(&FromEngine::Failed(fault));
                }
            }
            match self.engine.advance() {
                Ok(ran) => busy = ran,
                Err(fault) => return node.tell(&FromEngine::Failed(fault)),
            }
            let load = self.engine.load();
            if !busy || load.running + load.waiting == 0 || counted.elapsed() >= TICK {
                node.tell(&FromEngine::Dispatched(self.engine.take_dispatches()))?;
                counted = Instant::now();
            }
            self.tell_progress(node)?;
        }
    }

    fn obey(&mut self, command: ToEngine, node: &Node) -> io::Result<Result<(), EngineFault>> {
        match command {
            ToEngine::Add(id, request) => self.add(id, *request, node)?,
            ToEngine::AddAll(all) => {
                all.into_iter().try_for_each(|(id, request)| self.add(id, request, node))?;
            }
            ToEngine::Cancel(id) => self.engine.cancel(id),
            ToEngine::Hold(id, position) => self.engine.hold(id, position),
            ToEngine::Drill(drills) => drop(self.drills.send(drills)),
            ToEngine::Bind(flags) => return self.bind(Engine::set_flags, &flags, node),
            ToEngine::Borrow(flags) => return self.bind(Engine::borrow_flags, &flags, node),
            ToEngine::Trace(on) => {
                let node = node.clone();
                // If the node has gone, so will this process.
                let witness: Witness = Arc::new(move |key| {
                    let _ = node.tell(&FromEngine::Dispatching(key.map(Into::into)));
                });
                return Ok(self.engine.set_witness(on.then_some(witness)));
            }
        }
        Ok(Ok(()))
    }

    fn bind(
        &mut self,
        how: fn(&mut Engine, &Flags) -> Result<(), EngineFault>,
        flags: &Flags,
        node: &Node,
    ) -> io::Result<Result<(), EngineFault>> {
        if let Err(fault) = how(&mut self.engine, flags) {
            return Ok(Err(fault));
        }
        // These tokens were drawn under the old plan.
        self.tell_progress(node)?;
        node.tell(&FromEngine::Dispatched(self.engine.take_dispatches()))?;
        let backend = self.engine.backend();
        let hash = self.hashes.plan(&self.graph, backend.device(), backend.plan());
        node.tell(&FromEngine::Bound(hash)).map(Ok)
    }

    fn tell_progress(&mut self, node: &Node) -> io::Result<()> {
        let engine = &mut self.engine;
        node.tell(&FromEngine::Progress(engine.take_events(), engine.load(), engine.take_step()))
    }

    fn add(&mut self, id: RequestId, request: Request, node: &Node) -> io::Result<()> {
        self.engine.add(id, request).or_else(|why| node.tell(&FromEngine::Refused(id, why)))
    }
}
