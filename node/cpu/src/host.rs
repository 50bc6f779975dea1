//! What this machine offers: its processor, cores and memory.

use std::thread;

use lazaret_backend::{BackendKind, Device};
use lazaret_cpu_kernels::{Isa, SPLIT};
use sysinfo::{CpuRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

/// The CPU as a device, so that a plan can be made with nothing loaded.
pub fn device() -> Device {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let cpu = system.as_ref().ok().and_then(|system| system.cpus().first());
    let brand = cpu.map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
    Device {
        backend: BackendKind::Cpu,
        id: "cpu".to_owned(),
        name: brand.unwrap_or("CPU").to_owned(),
        class: format!("cpu {} {}", std::env::consts::ARCH, Isa::best().name()),
        features: Vec::new(),
        constants: format!("split {SPLIT}"),
    }
}

/// One thread for each physical core that this process may use: a core's second hardware thread
/// shares the vector units and the path to memory, which the first already fills.
pub fn default_threads() -> usize {
    let allowed = thread::available_parallelism().map_or(1, usize::from);
    System::physical_core_count().map_or(allowed, |cores| cores.clamp(1, allowed))
}

/// The bytes that this process could ever take and could still take, within its control group's limit.
pub fn total_and_free_memory() -> (u64, u64) {
    // Where the system will not say, the allocator has the last word.
    let Ok(mut system) = System::new() else { return (u64::MAX, u64::MAX) };
    system.refresh_memory();
    let own_group = sysinfo::get_current_pid().ok().and_then(|pid| {
        let only = ProcessesToUpdate::Some(&[pid]);
        system.refresh_processes_specifics(only, false, ProcessRefreshKind::nothing());
        system.process(pid)?.cgroup_limits()
    });
    // A group's own figure for free memory counts cached files as used, the model's among them.
    let (limit, used) = own_group.map_or((u64::MAX, 0), |group| (group.total_memory, group.rss));
    (system.total_memory().min(limit), system.available_memory().min(limit.saturating_sub(used)))
}
