//! Getting a model's files: those that the machine has, or else a peer's, or else the hub's. Blocking.

use std::io::{self, ErrorKind, Read};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lazaret_hub::Repository;
use lazaret_proto::{
    Assignment, CopyRequest, HoldingStage, HubPlace, Manifest, ModelFile, Peer, Setback,
    SetbackKind,
};
use tokio::sync::watch;
use tracing::info;

use super::digests::BUFFER_BYTES;
use super::holding::Holder;
use super::leash::Leash;
use super::locate::Located;
use super::partial::Partial;
use super::peer::Incoming;
use super::shelf::{Shelf, Slot};
use super::{manifest, setback, size};

/// Each report is a whole status for every coordinator.
const REPORT_PERIOD: Duration = Duration::from_millis(250);

pub(super) struct Fetch<'a> {
    holder: &'a Holder,
    orders: watch::Receiver<Assignment>,
    leash: &'a Leash,
    /// The bytes of the files before the one in hand.
    before: u64,
    /// When progress was last reported, and how many bytes were done.
    reported: Option<(Instant, u64)>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Peer(&'a Peer),
    /// `is_last_resort` if the coordinator did not ask for it.
    Hub {
        place: &'a HubPlace,
        is_last_resort: bool,
    },
}

enum Failure {
    /// Another source may do better.
    Source(Setback),
    Disk(io::Error),
    /// There is nowhere to ask, for now.
    NoSource,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Disk(error)
    }
}

impl<'a> Fetch<'a> {
    pub fn new(holder: &'a Holder, orders: watch::Receiver<Assignment>, leash: &'a Leash) -> Self {
        Self { holder, orders, leash, before: 0, reported: None }
    }

    /// None if the files are not here and there is nowhere to ask for them.
    pub fn run(mut self) -> Result<Option<Located>, Setback> {
        let Holder { depot, manifest, .. } = self.holder;
        if let Some(located) = depot.at_its_source(manifest, &mut self.verifying()) {
            return Ok(Some(located));
        }
        let homeless = "it has nowhere to keep the files: start it with --data-dir";
        let shelf = depot.shelf.as_ref().ok_or_else(|| setback(SetbackKind::Disk, homeless))?;
        match self.stock(shelf, &shelf.slot(manifest.clone())) {
            Ok(located) => Ok(Some(located)),
            Err(Failure::NoSource) => Ok(None),
            Err(Failure::Source(setback)) => Err(setback),
            Err(Failure::Disk(error)) => Err(disk_setback(shelf, &error)),
        }
    }

    fn stock(&mut self, shelf: &Shelf, slot: &Slot) -> Result<Located, Failure> {
        let claim = slot.claim()?;
        let _writing = loop {
            if let Some(right) = slot.try_to_fetch()? {
                break right;
            }
            self.report(HoldingStage::Waiting, "", slot.report().bytes)?;
            sleep(REPORT_PERIOD);
        };
        let lacking = self.lacking(slot)?;
        if !lacking.is_empty() {
            let has_source = |it: &Assignment| it.from_hub || !it.peers.is_empty();
            if !has_source(&self.orders.borrow()) {
                return Err(Failure::NoSource);
            }
            check_room(shelf, slot)?;
            slot.prepare()?;
        }
        let Manifest { files, .. } = &slot.manifest;
        self.before = files.iter().filter(|it| !lacking.contains(it)).map(|it| it.bytes).sum();
        for file in lacking {
            self.fetch(slot, file).inspect_err(|failure| {
                // What a failed write left cannot be trusted, and the journals need the room.
                if matches!(failure, Failure::Disk(_)) && self.leash.check().is_ok() {
                    let _ = std::fs::remove_file(slot.partial(file));
                }
            })?;
            self.before += file.bytes;
        }
        Ok(Located { folder: slot.files(), _claim: Some(claim) })
    }

    /// Any that is there with the wrong hash is deleted.
    fn lacking<'s>(&mut self, slot: &'s Slot) -> io::Result<Vec<&'s ModelFile>> {
        let (depot, folder, mut lacking) = (&self.holder.depot, slot.files(), Vec::new());
        let mut advance = self.verifying();
        for file in &slot.manifest.files {
            if !depot.has(&folder, file, &mut advance)? {
                let _ = std::fs::remove_file(folder.join(&file.name));
                lacking.push(file);
            }
        }
        Ok(lacking)
    }

    fn fetch(&mut self, slot: &Slot, file: &ModelFile) -> Result<(), Failure> {
        let leash = self.leash;
        let mut partial = Partial::open(slot.partial(file), file, &mut |_| leash.check())?;
        if !partial.is_right() {
            self.fill(&mut partial)?;
        }
        let path = slot.files().join(&file.name);
        partial.move_to(&path)?;
        Ok(self.holder.depot.digests.remember(&path, &file.sha256)?)
    }

    fn fill(&mut self, partial: &mut Partial) -> Result<(), Failure> {
        let Assignment { peers, from_hub, manifest, .. } = self.orders.borrow().clone();
        let (mut failure, mut damaged) = (Failure::NoSource, 0);
        for peer in &peers {
            match self.take(Source::Peer(peer), partial) {
                Err(Failure::Source(setback)) => {
                    damaged += usize::from(setback.kind() == SetbackKind::Damaged);
                    self.holder.note(&setback);
                    failure = Failure::Source(setback);
                }
                outcome => return outcome,
            }
        }
        let is_last_resort = damaged > 0 && damaged == peers.len();
        match &manifest.and_then(|manifest| manifest.hub) {
            Some(place) if from_hub || is_last_resort => {
                self.take(Source::Hub { place, is_last_resort }, partial)
            }
            _ => Err(failure),
        }
    }

    /// A wrong hash may be the fault of what was there before, or of the way from a peer, so in
    /// those cases the source gets a second chance.
    fn take(&mut self, source: Source, partial: &mut Partial) -> Result<(), Failure> {
        let mut has_a_chance = partial.length > 0 || matches!(source, Source::Peer(_));
        loop {
            self.transfer(source, partial)?;
            if partial.is_right() {
                return Ok(());
            }
            partial.clear()?;
            let (kind, from) = match source {
                Source::Peer(peer) => (SetbackKind::Damaged, &*peer.name),
                Source::Hub { .. } => (SetbackKind::Hub, "the hub"),
            };
            let name = &partial.wanted.name;
            let damage =
                format!("{name:?} came from {from} with the wrong hash, and was thrown away");
            if !std::mem::take(&mut has_a_chance) {
                return Err(Failure::Source(setback(kind, damage)));
            }
            self.holder.note(&setback(kind, damage));
        }
    }

    fn transfer(&mut self, source: Source, partial: &mut Partial) -> Result<(), Failure> {
        let ModelFile { name, bytes, .. } = partial.wanted;
        let (stage, kind, peer, doing) = match source {
            Source::Peer(Peer { name: peer, .. }) => {
                let doing = format!("copying {name:?} from {peer}");
                (HoldingStage::Copying, SetbackKind::Peer, &**peer, doing)
            }
            Source::Hub { .. } => {
                (HoldingStage::Downloading, SetbackKind::Hub, "", format!("downloading {name:?}"))
            }
        };
        let failed = |why: String| Failure::Source(setback(kind, format!("{doing}: {why}")));
        if partial.lacks() == 0 {
            return Ok(());
        }
        info!("{doing} ({}), from byte {}", size(*bytes), partial.length);
        self.reported = None;
        self.report(stage, peer, self.before + partial.length)?;
        let (mut body, begins) = self.open(source, partial).map_err(failed)?;
        if begins != partial.length {
            partial.clear()?;
        }
        let mut buffer = vec![0; BUFFER_BYTES];
        while partial.lacks() > 0 {
            let is_ordered = matches!(source, Source::Hub { is_last_resort: false, .. });
            if is_ordered && !self.orders.borrow().from_hub {
                return Err(Failure::NoSource);
            }
            let read = body.by_ref().take(partial.lacks()).read(&mut buffer);
            self.leash.check()?;
            match read.map_err(|error| failed(error.to_string()))? {
                0 => return Err(failed(format!("it ended at byte {} of {bytes}", partial.length))),
                read => partial.append(&buffer[..read])?,
            }
            self.report(stage, peer, self.before + partial.length)?;
        }
        Ok(())
    }

    /// The rest of the file, and the byte at which that really begins.
    fn open(&self, source: Source, partial: &Partial) -> Result<(Box<dyn Read>, u64), String> {
        let (depot, file, offset) = (&self.holder.depot, partial.wanted, partial.length);
        match source {
            Source::Peer(peer) => {
                let request = CopyRequest { sha256: file.sha256.clone(), offset };
                let (credentials, leash) = (depot.home.credentials.clone(), self.leash.clone());
                Ok((Box::new(Incoming::ask(credentials, peer.clone(), request, leash)), offset))
            }
            Source::Hub { place: HubPlace { repo, commit, folder }, .. } => {
                let opened = Repository::at(&depot.hub, repo, commit)
                    .and_then(|at| at.open(&format!("{folder}{}", file.name), offset));
                let (body, begins) = opened.map_err(|error| error.to_string())?;
                Ok((Box::new(body), begins))
            }
        }
    }

    fn verifying(&mut self) -> impl FnMut(u64) -> io::Result<()> {
        let mut done = 0;
        move |bytes| {
            done += bytes;
            self.report(HoldingStage::Verifying, "", done)
        }
    }

    /// Fails if the files are no longer wanted.
    fn report(&mut self, stage: HoldingStage, peer: &str, done: u64) -> io::Result<()> {
        self.leash.check()?;
        let hundredth = manifest::bytes(&self.holder.manifest) / 100;
        let is_due = |(then, before): (Instant, u64)| {
            then.elapsed() >= REPORT_PERIOD || done.abs_diff(before) > hundredth
        };
        if self.reported.is_none_or(is_due) {
            self.reported = Some((Instant::now(), done));
            self.holder.update(|entry| {
                entry.holding.set_stage(stage);
                (entry.holding.peer, entry.holding.done_bytes) = (peer.into(), done);
            });
        }
        Ok(())
    }
}

/// So that a model which cannot fit does not fill the disk to find that out.
fn check_room(shelf: &Shelf, slot: &Slot) -> io::Result<()> {
    let needed = manifest::bytes(&slot.manifest).saturating_sub(slot.report().bytes);
    match shelf.free_bytes() {
        Ok(free) if free < needed => {
            let why = format!("the files need {} more, and {} is free", size(needed), size(free));
            Err(io::Error::new(ErrorKind::StorageFull, why))
        }
        _ => Ok(()),
    }
}

fn disk_setback(shelf: &Shelf, error: &io::Error) -> Setback {
    let folder = shelf.data_dir();
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            let advice = "run `lazaret models prune`, or make room";
            setback(
                SetbackKind::DiskFull,
                format!("the disk of {folder:?} is full: {error}: {advice}"),
            )
        }
        _ => setback(SetbackKind::Disk, format!("cannot keep the files in {folder:?}: {error}")),
    }
}
