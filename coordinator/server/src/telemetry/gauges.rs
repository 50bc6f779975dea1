//! The metrics that are read off the fleet when they are asked for.
//!
//! Every state and every kind of fault has a series from the start, at zero, since Prometheus sees
//! no rise in one that has only just appeared.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lazaret_proto::FaultKind;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter};

use super::survey::Survey;
use crate::nodes::Roster;
use crate::operator::{KernelReport, ModelReport, SensorsReport};

const NODE_STATES: [&str; 8] =
    ["joining", "healthy", "suspect", "quarantined", "probation", "draining", "drained", "lost"];
const VERDICTS: [&str; 4] = ["kernel", "node", "request", "unknown"];
const ROLLOUT_STATES: [&str; 6] =
    ["qualifying", "running", "paused", "done", "rolled_back", "refused"];

/// A metric's name, its unit and its help.
type About = [&'static str; 3];

/// Takes one metric's series.
struct Series<'a>(&'a dyn AsyncInstrument<f64>);

struct Gauges {
    meter: Meter,
    survey: Arc<Mutex<Survey>>,
}

pub(crate) fn observe(meter: Meter, roster: &Arc<Roster>) {
    let gauges = Gauges { meter, survey: Arc::new(Mutex::new(Survey::new(roster))) };
    let (survey, roster) = (gauges.survey.clone(), Arc::downgrade(roster));
    // The SDK calls back in the order of registering, so this one takes the survey for the rest.
    let build = gauges.meter.f64_observable_gauge("lazaret.build.info");
    (build.with_description("Always 1: the coordinator's version is in a label."))
        .with_callback(move |series| {
            roster.upgrade().inspect(|roster| lock(&survey).renew(roster));
            Series(series).put(1.0, [("version", env!("CARGO_PKG_VERSION"))]);
        })
        .build();
    gauges.coordinator();
    gauges.models();
    gauges.nodes();
    gauges.load();
    gauges.gpus();
    gauges.kernels();
    gauges.incidents();
    gauges.rollouts();
}

impl Gauges {
    fn coordinator(&self) {
        self.gauge(["lazaret.leader", "", "Whether this coordinator leads."], |fleet, series| {
            series.put(fleet.is_leader, []);
        });
        self.gauge(["lazaret.store.up", "", "Whether its store can be read."], |fleet, series| {
            series.put(fleet.has_store, []);
        });
        let about = ["lazaret.requests.unplaced", "", "New requests that wait here for a node."];
        self.gauge(about, |fleet, series| series.put(fleet.unplaced as f64, []));
    }

    fn models(&self) {
        let about = ["lazaret.model.serving_nodes", "", "Nodes that take a model's requests."];
        self.gauge(about, |fleet, series| {
            fleet.models.iter().for_each(|it| series.put(it.ready, [("model", &it.name)]));
        });
        let about = ["lazaret.model.wanted_nodes", "", "Nodes that are meant to."];
        self.gauge(about, |fleet, series| {
            fleet.models.iter().for_each(|it| series.put(it.replicas, [("model", &it.name)]));
        });
    }

    fn nodes(&self) {
        let about = ["lazaret.node.state", "", "1 for the state that a node is in, and else 0."];
        self.gauge(about, |fleet, series| {
            for (node, state) in fleet.nodes.iter().flat_map(|it| NODE_STATES.map(|s| (it, s))) {
                series.put(node.state == state, [("node", &node.name), ("state", state)]);
            }
        });
        let about =
            ["lazaret.node.info", "", "Always 1: a node's version and device are in labels."];
        self.gauge(about, |fleet, series| {
            for node in fleet.linked() {
                let device = node.device.as_ref().map_or("", |device| &device.name);
                series.put(
                    1.0,
                    [("node", &node.name), ("version", &node.version), ("device", device)],
                );
            }
        });
        let about = ["lazaret.cpu_fallback", "", "Whether a model meant for a GPU is on the CPU."];
        self.of_replicas(about, |model| model.cpu_fallback.is_some().into());
    }

    fn load(&self) {
        let about = ["lazaret.requests.running", "", "Requests that an engine is running."];
        self.of_replicas(about, |model| model.running.into());
        let about = ["lazaret.requests.waiting", "", "Requests in a node's queue."];
        self.of_replicas(about, |model| model.waiting.into());
        let about = ["lazaret.kv.used_tokens", "", "Room in the KV cache that requests hold."];
        self.of_replicas(about, |model| model.kv_tokens_used as f64);
        let about = ["lazaret.kv.capacity_tokens", "", "Room in the KV cache in all."];
        self.of_replicas(about, |model| model.kv_tokens as f64);
        self.counter(["lazaret.engine.busy", "s", "An engine's time at work."], |fleet, series| {
            for (node, model) in fleet.replicas() {
                let Some(work) = &model.work else { continue };
                for (work, millis) in [
                    ("clients", work.clients_millis),
                    ("audits", work.audits_millis),
                    ("canaries", work.canaries_millis),
                    ("trials", work.trials_millis),
                ] {
                    let labels = [("node", &*node.name), ("model", &model.name), ("work", work)];
                    series.put(millis as f64 / 1e3, labels);
                }
            }
        });
    }

    fn gpus(&self) {
        let hertz = |megahertz: Option<u32>| megahertz.map(|it| f64::from(it) * 1e6);
        let about = ["lazaret.gpu.temperature", "Cel", "A GPU's temperature."];
        self.of_gpus(about, |gpu| gpu.temperature_celsius.map(Into::into));
        let about = ["lazaret.gpu.core_clock", "Hz", "The clock of a GPU's cores."];
        self.of_gpus(about, move |gpu| hertz(gpu.core_clock_mhz));
        let about = ["lazaret.gpu.memory_clock", "Hz", "The clock of a GPU's memory."];
        self.of_gpus(about, move |gpu| hertz(gpu.memory_clock_mhz));
        let about = ["lazaret.gpu.power", "W", "The power that a GPU draws."];
        self.of_gpus(about, |gpu| gpu.power_watts.map(Into::into));
        let about = ["lazaret.gpu.utilization", "1", "The share of the time that a GPU is busy."];
        self.of_gpus(about, |gpu| gpu.busy_percent.map(|it| f64::from(it) / 100.0));
        let about = ["lazaret.gpu.memory_used", "By", "A GPU's memory in use, by any process."];
        self.of_gpus(about, |gpu| gpu.memory_used_bytes.map(|it| it as f64));
    }

    fn kernels(&self) {
        self.gauge(["lazaret.kernel.enabled", "", "Whether a kernel is on."], |fleet, series| {
            each_kernel(fleet, series, |kernel| kernel.on.into());
        });
        let about = ["lazaret.kernel.blamed", "", "Whether a node has it off for a fault there."];
        self.gauge(about, |fleet, series| {
            each_kernel(fleet, series, |kernel| kernel.blamed.into());
        });
        let about = ["lazaret.kernel.dispatches", "", "Its runs under the plans that clients got."];
        self.counter(about, |fleet, series| {
            each_kernel(fleet, series, |kernel| kernel.dispatches as f64);
        });
    }

    fn incidents(&self) {
        self.counter(["lazaret.incidents", "", "Incidents opened."], |fleet, series| {
            let mut counts = fleet.incidents.faults.clone();
            for (node, model) in fleet.replicas() {
                for kind in (1..).map_while(|number| FaultKind::try_from(number).ok()) {
                    let key = [&node.name, &model.name, kind.name()].map(str::to_owned);
                    counts.entry(key).or_default();
                }
            }
            for ([node, model, fault], &count) in &counts {
                series.put(count as f64, [("node", node), ("model", model), ("fault", fault)]);
            }
        });
        let about = ["lazaret.open_incidents", "", "Incidents with no verdict yet."];
        self.gauge(about, |fleet, series| {
            for (node, model) in fleet.replicas() {
                let open = fleet.incidents.open(&node.name, &model.name);
                series.put(open as f64, [("node", &node.name), ("model", &model.name)]);
            }
        });
        self.counter(["lazaret.verdicts", "", "Incidents closed."], |fleet, series| {
            for verdict in VERDICTS {
                let count = fleet.incidents.verdicts.get(verdict).unwrap_or(&0);
                series.put(*count as f64, [("verdict", verdict)]);
            }
        });
    }

    fn rollouts(&self) {
        self.gauge(["lazaret.rollouts", "", "Rollouts on record."], |fleet, series| {
            for state in ROLLOUT_STATES {
                let count = fleet.rollouts.iter().filter(|it| it.state == state).count();
                series.put(count as f64, [("state", state)]);
            }
        });
        let about = ["lazaret.rollout.progress", "1", "The share of nodes with a live change."];
        self.gauge(about, |fleet, series| {
            for rollout in &fleet.rollouts {
                let live =
                    rollout.tracks.iter().filter(|it| ROLLOUT_STATES[..3].contains(&&*it.state));
                for track in live {
                    let share = track.cohort.len() as f64 / track.nodes.len().max(1) as f64;
                    let id = rollout.id.to_string();
                    let labels = [
                        ("rollout", &*id),
                        ("kernel", &rollout.kernel),
                        ("model", &track.model),
                        ("class", &track.class),
                    ];
                    series.put(share, labels);
                }
            }
        });
    }

    fn of_replicas(&self, about: About, read: fn(&ModelReport) -> f64) {
        self.gauge(about, move |fleet, series| {
            for (node, model) in fleet.replicas() {
                series.put(read(model), [("node", &node.name), ("model", &model.name)]);
            }
        });
    }

    fn of_gpus(
        &self,
        about: About,
        read: impl Fn(&SensorsReport) -> Option<f64> + Send + Sync + 'static,
    ) {
        self.gauge(about, move |fleet, series| {
            for node in fleet.linked() {
                if let Some(value) = node.sensors.as_ref().and_then(&read) {
                    series.put(value, [("node", &node.name)]);
                }
            }
        });
    }

    fn gauge(
        &self,
        [name, unit, help]: About,
        read: impl Fn(&Survey, Series) + Send + Sync + 'static,
    ) {
        let (gauge, survey) = (self.meter.f64_observable_gauge(name), self.survey.clone());
        let gauge = gauge.with_unit(unit).with_description(help);
        gauge.with_callback(move |series| read(&lock(&survey), Series(series))).build();
    }

    fn counter(&self, [name, unit, help]: About, read: fn(&Survey, Series)) {
        let (counter, survey) = (self.meter.f64_observable_counter(name), self.survey.clone());
        let counter = counter.with_unit(unit).with_description(help);
        counter.with_callback(move |series| read(&lock(&survey), Series(series))).build();
    }
}

impl Series<'_> {
    fn put<const N: usize>(&self, value: impl Into<f64>, labels: [(&'static str, &str); N]) {
        self.0.observe(value.into(), &labels.map(|(key, it)| KeyValue::new(key, it.to_owned())));
    }
}

fn each_kernel(fleet: &Survey, series: Series, read: fn(&KernelReport) -> f64) {
    for (node, model) in fleet.replicas() {
        for (name, kernel) in &model.kernels {
            series.put(
                read(kernel),
                [("node", &node.name), ("model", &model.name), ("kernel", name)],
            );
        }
    }
}

fn lock(survey: &Mutex<Survey>) -> MutexGuard<'_, Survey> {
    survey.lock().unwrap_or_else(PoisonError::into_inner)
}
