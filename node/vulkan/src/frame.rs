//! What one step in flight needs for itself: its description, its results and its recordings.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::{Embedder, Fault, Output, Usage, Witness};
use lazaret_graph::Graph;

use crate::api::{Buffer, CommandPool, Commands, Device, Location, Recorder, Timestamps};
use crate::dispatch::{Counts, Place};
use crate::inputs::{Description, Expected, RESULT_PAIRS, Returned, STAGE_BYTES, offset};
use crate::lower::Part;
use crate::placement::padded;
use crate::program::{Command, Program};

/// Past this many recordings, a frame forgets them all. Making one takes a fraction of a step.
const MOST_RECORDINGS: usize = 128;

/// All that a recording depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub parts: Vec<Part>,
    pub counts: Counts,
    pub submissions: usize,
    pub copies_logits: bool,
    pub copies_residual: bool,
    pub profiled: bool,
}

/// A step, ready for a frame.
pub(crate) struct Job<'a> {
    pub shape: Shape,
    pub description: Description,
    pub expected: Vec<Expected>,
    pub cached_tokens: usize,
    pub logits: (&'a Buffer, u64),
    /// The rows of it that the head reads.
    pub residual: (&'a Buffer, u64),
    /// The rows that come from the layers before a cut, each value's with its place.
    pub inputs: Vec<(&'a [f32], (&'a Buffer, u64))>,
}

struct Recording {
    pieces: Vec<Commands>,
    /// Each with the counts that it sees: the head's rows are the step's outputs.
    programs: Vec<(Program, Counts)>,
    timestamps: Option<Timestamps>,
    /// Since usage was last taken.
    runs: u64,
    cached_tokens: usize,
    seconds: Vec<f64>,
}

pub(crate) struct Frame {
    // First, so that it waits for the GPU before the buffers go.
    pool: CommandPool,
    device: Arc<Device>,
    vocab: usize,
    host_step: Buffer,
    step: Buffer,
    inputs: Option<Buffer>,
    results: Buffer,
    logits: Option<Buffer>,
    residual: Buffer,
    embedder: Embedder,
    recordings: HashMap<Shape, Recording>,
    /// The usage of recordings that are gone.
    usage: BTreeMap<String, Usage>,
    in_flight: Option<(Shape, Vec<Expected>)>,
    /// With one, each dispatch is a piece, and a step is not submitted until it is collected.
    witness: Option<Witness>,
}

impl Frame {
    pub(crate) fn new(device: &Arc<Device>, graph: &Graph, outputs: usize) -> Result<Self, Fault> {
        let embedder = Embedder::new(graph);
        Ok(Self {
            pool: CommandPool::new(device)?,
            device: device.clone(),
            vocab: graph.vocab,
            host_step: Buffer::new(device, 1 << 18, Location::Host)?,
            step: Buffer::new(device, 1 << 18, Location::Device)?,
            inputs: None,
            results: Buffer::new(device, (outputs * RESULT_PAIRS * 8) as u64, Location::Host)?,
            logits: None,
            residual: Buffer::new(device, (outputs * embedder.width() * 4) as u64, Location::Host)?,
            embedder,
            recordings: HashMap::new(),
            usage: BTreeMap::new(),
            in_flight: None,
            witness: None,
        })
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.in_flight.is_some()
    }

    /// `programs` is called only if the shape is new to this frame.
    pub(crate) fn submit(
        &mut self,
        job: Job,
        programs: impl FnOnce(&[Part]) -> Result<Vec<Program>, Fault>,
    ) -> Result<(), Fault> {
        self.make_room(&job.shape)?;
        self.stage_inputs(&job)?;
        job.description.write(&job.shape.counts, self.host_step.bytes());
        let mut recording = match self.recordings.remove(&job.shape) {
            Some(recording) => recording,
            None => self.record(&job, programs(&job.shape.parts)?)?,
        };
        let submitted = match self.witness {
            Some(_) => Ok(()),
            None => self.pool.submit(&recording.pieces),
        };
        recording.runs += 1;
        recording.cached_tokens += job.cached_tokens;
        self.recordings.insert(job.shape.clone(), recording);
        self.in_flight = Some((job.shape, job.expected));
        submitted
    }

    pub(crate) fn collect(&mut self, limit: Duration) -> Result<Vec<Output>, Fault> {
        let idle = || Fault::BadStep("no step is in flight".into());
        let (shape, expected) = self.in_flight.take().ok_or_else(idle)?;
        if let Some((witness, recording)) = self.witness.as_ref().zip(self.recordings.get(&shape)) {
            for ((command, _), &piece) in commands(&recording.programs).zip(&recording.pieces) {
                witness(Some(&command.label));
                self.pool.submit(&[piece])?;
                self.pool.wait(limit)?;
            }
            witness(None);
        }
        self.pool.wait(limit)?;
        if let Some(Recording { timestamps: Some(timestamps), seconds, .. }) =
            self.recordings.get_mut(&shape)
        {
            seconds.iter_mut().zip(timestamps.intervals()?).for_each(|(sum, more)| *sum += more);
        }
        let logits =
            self.logits.as_mut().map_or(&[][..], |logits| bytemuck::cast_slice(logits.bytes()));
        let (results, residual) = (
            bytemuck::cast_slice(self.results.bytes()),
            bytemuck::cast_slice(self.residual.bytes()),
        );
        Ok(Returned { results, logits, residual }.outputs(&expected, self.vocab, &self.embedder))
    }

    /// Grows the buffers that are too small for `shape`. Recordings hold their old addresses.
    fn make_room(&mut self, shape: &Shape) -> Result<(), Fault> {
        let staged = (shape.counts.staged * STAGE_BYTES) as u64;
        if staged > self.step.size {
            self.forget_recordings();
            self.host_step = Buffer::new(&self.device, staged, Location::Host)?;
            self.step = Buffer::new(&self.device, staged, Location::Device)?;
        }
        let logits = self.logits_bytes(shape);
        if shape.copies_logits && self.logits.as_ref().is_none_or(|buffer| buffer.size < logits) {
            self.forget_recordings();
            self.logits = Some(Buffer::new(&self.device, logits, Location::Host)?);
        }
        if self.recordings.len() >= MOST_RECORDINGS {
            self.forget_recordings();
        }
        Ok(())
    }

    fn stage_inputs(&mut self, job: &Job) -> Result<(), Fault> {
        let bytes = job.inputs.iter().map(|(rows, _)| size_of_val(*rows) as u64).sum::<u64>();
        if bytes > self.inputs.as_ref().map_or(0, |buffer| buffer.size) {
            self.forget_recordings();
            self.inputs =
                Some(Buffer::new(&self.device, bytes.next_power_of_two(), Location::Host)?);
        }
        let mut room = self.inputs.as_mut().map_or(&mut [][..], Buffer::bytes);
        for (rows, _) in &job.inputs {
            let own;
            (own, room) = room.split_at_mut(size_of_val(*rows));
            own.copy_from_slice(bytemuck::cast_slice(rows));
        }
        Ok(())
    }

    fn logits_bytes(&self, shape: &Shape) -> u64 {
        (shape.counts.outputs * padded(self.vocab) * 4) as u64
    }

    fn record(&mut self, job: &Job, programs: Vec<Program>) -> Result<Recording, Fault> {
        let Shape { counts, submissions, copies_logits, copies_residual, profiled, .. } = job.shape;
        let seen_by = |part: &Part| match part {
            Part::Body { .. } => counts,
            Part::Head { .. } | Part::Sample(_) => Counts { rows: counts.outputs, ..counts },
        };
        let programs: Vec<_> =
            programs.into_iter().zip(job.shape.parts.iter().map(seen_by)).collect();
        let commands: Vec<_> = commands(&programs).enumerate().collect();
        let timestamps = profiled
            .then(|| Timestamps::new(&self.device, commands.len() as u32 + 1))
            .transpose()?;
        let (host_step, step, results) =
            (self.host_step.address, self.step.address, self.results.address);
        let address = |place| match place {
            Place::Device(region) => region.address,
            Place::HostStep => host_step,
            Place::Step(section) => step + offset(section, &counts) as u64,
            Place::Results => results,
        };
        let logits = self.logits.as_ref().filter(|_| copies_logits);
        let residual_bytes = (counts.outputs * self.embedder.width() * 4) as u64;
        let copies = [
            logits.map(|logits| (job.logits, logits, self.logits_bytes(&job.shape))),
            copies_residual.then_some((job.residual, &self.residual, residual_bytes)),
        ];

        let submissions = if self.witness.is_some() { commands.len() } else { submissions };
        let mut pieces = Vec::new();
        for piece in commands.chunks(commands.len().div_ceil(submissions)) {
            pieces.push(self.pool.record(|recorder| {
                for &(index, (command, counts)) in piece {
                    if let Some(staged) = self.inputs.as_ref().filter(|_| index == 0) {
                        copy_inputs(recorder, staged, job);
                    }
                    if command.after_barrier || profiled {
                        recorder.barrier();
                    }
                    timestamps
                        .iter()
                        .filter(|_| index == 0)
                        .for_each(|series| recorder.mark(series, 0));
                    command.record(recorder, counts, address);
                    timestamps.iter().for_each(|series| recorder.mark(series, index as u32 + 1));
                    if index + 1 < commands.len() {
                        continue;
                    }
                    for &(source, target, bytes) in copies.iter().flatten() {
                        recorder.transfer_barrier();
                        recorder.copy(source, (target, 0), bytes);
                        recorder.transfer_barrier();
                    }
                    recorder.host_barrier();
                }
            })?);
        }
        let seconds = vec![0.0; commands.len()];
        Ok(Recording { pieces, programs, timestamps, runs: 0, cached_tokens: 0, seconds })
    }

    /// No step may be in flight.
    pub(crate) fn set_witness(&mut self, witness: Option<Witness>) {
        self.forget_recordings();
        self.witness = witness;
    }

    /// For a new plan. No step may be in flight.
    pub(crate) fn forget_recordings(&mut self) {
        self.settle_usage();
        self.recordings.clear();
        self.pool.clear();
    }

    pub(crate) fn take_usage(&mut self) -> BTreeMap<String, Usage> {
        self.settle_usage();
        std::mem::take(&mut self.usage)
    }

    fn settle_usage(&mut self) {
        for recording in self.recordings.values_mut().filter(|recording| recording.runs > 0) {
            let runs = std::mem::take(&mut recording.runs);
            let cached_tokens = std::mem::take(&mut recording.cached_tokens) / runs as usize;
            for ((command, counts), seconds) in
                commands(&recording.programs).zip(&mut recording.seconds)
            {
                let usage = self.usage.entry(command.label.clone()).or_default();
                usage.dispatches += runs;
                usage.seconds += std::mem::take(seconds);
                usage.bytes += runs * command.traffic.bytes(counts.rows, cached_tokens);
            }
        }
    }
}

fn copy_inputs(recorder: &mut Recorder, staged: &Buffer, job: &Job) {
    recorder.transfer_barrier();
    let mut offset = 0;
    for &(rows, place) in &job.inputs {
        recorder.copy((staged, offset), place, size_of_val(rows) as u64);
        offset += size_of_val(rows) as u64;
    }
    recorder.transfer_barrier();
}

fn commands(programs: &[(Program, Counts)]) -> impl Iterator<Item = (&Command, &Counts)> {
    programs
        .iter()
        .flat_map(|(program, counts)| program.iter().map(move |command| (command, counts)))
}
