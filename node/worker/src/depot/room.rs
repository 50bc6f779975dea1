//! How much memory and disk the node has for further models.

use std::convert::Infallible;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use lazaret_llama_server::Place;
use lazaret_loader::{DeviceChoice, Gauge, Options};
use tokio::time::{sleep, timeout};

use super::Depot;
use super::leash::on_thread;
use crate::lanes::{Lane, loaded_bytes};
use crate::messages::{FromEngine, Launch};
use crate::process::EngineProcess;
use crate::starter::FIRST_LOAD;

const DISK_PERIOD: Duration = Duration::from_secs(5);

/// For what other programs take and give back. Asking a GPU takes a process, and wakes it.
const MEMORY_PERIOD: Duration = Duration::from_secs(60);
const CLOSED_PERIOD: Duration = Duration::from_secs(10);
const GAUGE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub(super) struct Measure {
    pub gauge: Gauge,
    /// The most that all the node's models can have together.
    ceiling: u64,
    /// What its engines took when the gauge was read.
    loaded: u64,
    pub closed: Option<String>,
}

impl Measure {
    /// What is left now that the engines take `loaded`. The gauge sees other programs, and the
    /// ceiling sees what the system does not count as used: mapped weights, and untouched cache.
    pub fn free(&self, limit: u64, loaded: u64) -> u64 {
        let by_the_gauge = self.gauge.free.saturating_add(self.loaded);
        by_the_gauge.min(self.ceiling).min(limit).saturating_sub(loaded)
    }
}

impl Depot {
    pub(super) async fn watch_room(self: &Arc<Self>) -> Infallible {
        let _claims = self.claim_command_line();
        let disk = async {
            loop {
                sleep(DISK_PERIOD).await;
                self.take_stock().await;
            }
        };
        self.take_stock().await;
        tokio::select! {
            never = disk => never,
            never = self.watch_memory() => never,
        }
    }

    /// Reports the disk's free space, and the models that lie complete on it.
    pub(super) async fn take_stock(self: &Arc<Self>) {
        let depot = self.clone();
        let _ = on_thread(move |_| {
            let Some(shelf) = &depot.shelf else { return };
            let complete = shelf.slots().into_iter().filter(|slot| slot.is_complete());
            let found =
                (complete.map(|slot| slot.report()).collect(), shelf.free_bytes().unwrap_or(0));
            depot.inventory.change(|stock| (stock.stored, stock.disk_free_bytes) = found);
        })
        .await;
    }

    /// A command line may name files that were fetched for the fleet.
    fn claim_command_line(&self) -> Vec<File> {
        let paths = self.config.models.iter().map(|served| served.model.as_ref());
        paths.filter_map(|path| self.shelf.as_ref()?.slot_around(path)?.claim().ok()).collect()
    }

    async fn watch_memory(&self) -> Infallible {
        let (mut lanes, mut last) = (self.lanes.changes(), None::<Measure>);
        loop {
            // Until they have loaded, it is not known what the command line's models take.
            let is_fixed = |lane: &Lane| self.config.models.iter().any(|it| it.name == lane.name);
            let is_known = |lane: &Arc<Lane>| lane.loaded.get().is_some() || !is_fixed(lane);
            let _ = lanes.wait_for(|all| all.iter().all(is_known)).await;
            let measure = self.measure(last.as_ref()).await;
            let period = if measure.closed.is_some() { CLOSED_PERIOD } else { MEMORY_PERIOD };
            let measured = measure.loaded;
            self.inventory.change(|stock| stock.measure = Some(measure.clone()));
            last = Some(measure);
            let _ = timeout(period, lanes.wait_for(|all| loaded_bytes(all) != measured)).await;
        }
    }

    async fn measure(&self, last: Option<&Measure>) -> Measure {
        // With no load under way, the gauge sees all of each engine or none of it.
        let _turn = FIRST_LOAD.lock().await;
        let loaded = self.lanes.loaded_bytes();
        let gauge = match self.read_gauge().await {
            Ok(gauge) => gauge,
            Err(why) => return Measure { closed: Some(why), ..last.cloned().unwrap_or_default() },
        };
        let ceiling = match last.filter(|_| loaded > 0) {
            _ if gauge.is_gpu => gauge.total,
            Some(last) if last.ceiling > 0 => last.ceiling,
            _ => gauge.free,
        };
        Measure { gauge, ceiling, loaded, closed: None }
    }

    async fn read_gauge(&self) -> Result<Gauge, String> {
        let options = &self.config.options;
        if let Some(lane) = self.config.llama_server.as_ref().filter(|it| it.device != Place::Cpu) {
            let unknown =
                "llama-server's device cannot be measured: start the node with --memory-limit";
            let total = options.memory_limit.ok_or(unknown)?;
            let (device_id, device_name) = (lane.device.id().to_string(), String::new());
            return Ok(Gauge { device_id, device_name, is_gpu: true, total, free: total });
        }
        if !options.may_use_gpu() {
            let on_cpu = Options { device: DeviceChoice::Cpu, ..Options::default() };
            return on_cpu.gauge(false).map_err(|error| error.to_string());
        }
        let launch = Launch {
            only_gauge: true,
            needs_gpu: self.home.last_gpu().is_some(),
            ..Launch::new("", &self.config)
        };
        let gauge = timeout(GAUGE_TIMEOUT, gauge_apart(&launch)).await;
        let gauge = gauge.unwrap_or_else(|_| Err("its driver does not answer".into()));
        gauge.map_err(|why| format!("its device cannot be measured: {why}"))
    }
}

/// A driver is loaded only in a process that the node can outlive.
async fn gauge_apart(launch: &Launch) -> Result<Gauge, String> {
    let mut process = EngineProcess::spawn().map_err(|error| error.to_string())?;
    process.pipe.send(launch).map_err(|error| error.to_string())?;
    let gauge = match process.pipe.receive().await {
        Ok(FromEngine::Gauged(gauge)) => gauge,
        Ok(_) => Err("the engine said something else".into()),
        Err(error) => Err(process.crash(error).await.0.detail),
    };
    process.end().await;
    gauge
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(free: u64, ceiling: u64, loaded: u64) -> Measure {
        Measure { gauge: Gauge { free, ..Gauge::default() }, ceiling, loaded, closed: None }
    }

    #[test]
    fn free_memory_is_the_least_by_the_gauge_the_ceiling_and_the_limit() {
        let beside_a_desktop = measured(50, 100, 30);
        assert_eq!(beside_a_desktop.free(u64::MAX, 30), 50);
        assert_eq!(beside_a_desktop.free(u64::MAX, 70), 10);
        assert_eq!(beside_a_desktop.free(u64::MAX, 0), 80);
        assert_eq!(beside_a_desktop.free(40, 30), 10);
        let with_mapped_weights = measured(100, 100, 30);
        assert_eq!(with_mapped_weights.free(u64::MAX, 30), 70);
    }
}
