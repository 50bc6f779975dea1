//! An engine's process when the engine is llama-server: the pipe's messages, to and from the lane.

use std::io;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use lazaret_engine::Event;
use lazaret_llama_server::{Cause, Command, Lane, News, Options, Setup};
use lazaret_loader::{CPU_STEP_TIMEOUT, GPU_STEP_TIMEOUT};
use lazaret_model::Description;
use tokio::sync::mpsc::unbounded_channel;
use tracing::info;

use crate::convert;
use crate::messages::{Contents, FromEngine, Launch, LoadFailure, Ready, ToEngine};

/// The runtime's other threads follow grammars, and llguidance recurses along their rules.
const GRAMMAR_STACK_BYTES: usize = 256 << 20;

type Tell<'a> = &'a dyn Fn(&FromEngine) -> io::Result<()>;

pub(crate) fn run(
    options: &Options,
    launch: &Launch,
    orders: Receiver<ToEngine>,
    tell: Tell,
) -> io::Result<()> {
    let (sender, commands) = unbounded_channel();
    std::thread::Builder::new().spawn(move || {
        orders.iter().flat_map(commands_for).try_for_each(|command| sender.send(command))
    })?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().thread_stack_size(GRAMMAR_STACK_BYTES).build()?.block_on(async {
        let (lane, ready) = match load(options, launch, tell).await {
            Ok(loaded) => loaded,
            Err(failure) => return tell(&FromEngine::CannotLoad(failure)),
        };
        tell(&FromEngine::Ready(Box::new(ready)))?;
        // If the node has gone, the thread that reads the pipe ends this process.
        let pass_on = |news| messages_for(news).iter().for_each(|message| drop(tell(message)));
        let failure = lane.serve(commands, pass_on).await;
        failure.map_or(Ok(()), |failure| tell(&FromEngine::LaneFailed(failure)))
    })
}

async fn load(
    options: &Options,
    launch: &Launch,
    tell: Tell<'_>,
) -> Result<(Lane, Ready), LoadFailure> {
    let own = &launch.options;
    let options = match launch.background {
        true => options.as_reference(own.kv, own.threads, own.flags.get("matvec") == Some(false)),
        false => options.clone(),
    };
    let model = own.describe(&launch.path).map_err(|e| LoadFailure::Files(e.to_string()))?;
    let Description { card, vocab, .. } = &model;
    let hash = blake3::Hash::from(model.content_hash()).to_string();
    drop(tell(&FromEngine::Read(Box::new(Contents { hash, card: card.clone(), vocab: *vocab }))));

    let setup = Setup::new(options, &model).await?;
    if let Some(why) = setup.cpu_fallback.as_ref().filter(|_| launch.needs_gpu) {
        return Err(Cause::NoDevice.with(why).into());
    }
    info!("running llama-server on {} ({})", setup.device.id, setup.device.name);
    let step_timeout = launch.step_timeout.unwrap_or(step_timeout(&setup));
    let tokenizer = convert::compiler(convert::tokenizer(card, *vocab));
    let lane = Lane::start(setup, own.flags.clone(), tokenizer, step_timeout).await?;
    let setup = lane.setup();
    let ready = Ready {
        plan_hash: setup.plan_hash(&own.flags),
        device: setup.device.clone(),
        choice: own.device,
        pci_address: None,
        sharing: own.sharing,
        has_gpu: setup.hardware,
        hardware: setup.hardware,
        cpu_fallback: setup.cpu_fallback.clone(),
        limits: lane.limits(),
        memory_bytes: estimate_memory(launch, lane.limits().capacity.pages),
        // The lane tells a hang itself, and first hears the server out and waits for it to die.
        build: setup.build.clone(),
        step_timeout: step_timeout + lazaret_llama_server::LONGEST_ENDING,
    };
    Ok((lane, ready))
}

/// llama-server does not say, so this is what the native engine would take, if it knows the model.
fn estimate_memory(launch: &Launch, pages: usize) -> u64 {
    let tokens = (pages * lazaret_backend::PAGE_TOKENS) as u64;
    match launch.options.needs(&launch.path) {
        Ok(needs) => needs.weights + needs.gpu_scratch + needs.kv_per_token * tokens,
        Err(_) => std::fs::metadata(&launch.path).map_or(0, |file| file.len()),
    }
}

fn step_timeout(setup: &Setup) -> Duration {
    if setup.is_all_on_gpus() { GPU_STEP_TIMEOUT } else { CPU_STEP_TIMEOUT }
}

fn commands_for(order: ToEngine) -> Vec<Command> {
    match order {
        ToEngine::Add(id, request) => vec![Command::Add(id, request)],
        ToEngine::AddAll(all) => {
            all.into_iter().map(|(id, request)| Command::Add(id, request.into())).collect()
        }
        ToEngine::Cancel(id) => vec![Command::Cancel(id)],
        // A llama-server cannot make a stream stand still, or name a dispatch.
        ToEngine::Hold(..) | ToEngine::Trace(_) => Vec::new(),
        ToEngine::Bind(flags) | ToEngine::Borrow(flags) => vec![Command::Bind(flags)],
        ToEngine::Drill(drills) => vec![Command::Drill(drills)],
    }
}

fn messages_for(news: News) -> Vec<FromEngine> {
    match news {
        News::Progress(mut events, load, step) => {
            let refusals = events.extract_if(.., |(_, event)| matches!(event, Event::Refused(_)));
            let refusals = Vec::from_iter(refusals.filter_map(|(id, event)| match event {
                Event::Refused(why) => Some(FromEngine::Refused(id, why)),
                _ => None,
            }));
            let progress = FromEngine::Progress(events, load, step);
            [progress].into_iter().chain(refusals).collect()
        }
        News::Bound(plan_hash) => vec![FromEngine::Bound(plan_hash)],
        News::HandOvers(proven, failed) => {
            let state = format!("{proven} proven, {failed} failed");
            vec![FromEngine::Checked("hand_overs".into(), state)]
        }
    }
}
