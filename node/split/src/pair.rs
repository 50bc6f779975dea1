//! How two back ends show as one.

use std::collections::BTreeMap;

use lazaret_backend::{BackendKind, Device, Feature, Limits, Usage};

/// `main` is the one that `--device` names. `how` says what the other does, and goes into the plan's
/// hash with all that can alter a bit on either.
///
/// The kind and the class are a GPU's if there is one: its table has every name that the CPU's has,
/// and a kernel that the fleet has blamed on that class must be off here too.
pub(crate) fn device(main: &Device, other: &Device, how: &str) -> Device {
    let is_cpu = |device: &Device| device.backend == BackendKind::Cpu;
    let gpu = if is_cpu(main) { other } else { main };
    let mut features = [&main.features[..], &other.features].concat();
    features.extend((is_cpu(main) || is_cpu(other)).then_some(Feature::Cpu));
    features.sort();
    features.dedup();
    let bits = |device: &Device| format!("[{}: {}]", device.class, device.constants);
    let place =
        if is_cpu(other) { other.id.clone() } else { format!("{} ({})", other.id, other.name) };
    Device {
        backend: gpu.backend,
        id: main.id.clone(),
        name: format!("{}, with {how} on {place}", main.name),
        class: gpu.class.clone(),
        features,
        constants: format!("{}, with {how} on {}", bits(main), bits(other)),
    }
}

/// What both can hold.
pub(crate) fn limits(a: Limits, b: Limits) -> Limits {
    Limits {
        capacity: a.capacity.within(b.capacity),
        prompt_rows: a.prompt_rows.min(b.prompt_rows),
        generated_rows: a.generated_rows.min(b.generated_rows),
        outputs: a.outputs.min(b.outputs),
        slots: a.slots.min(b.slots),
        steps_in_flight: a.steps_in_flight.min(b.steps_in_flight),
    }
}

/// The other's kernels get `label`, so that a profile keeps the two apart.
pub(crate) fn usage(
    mut main: BTreeMap<String, Usage>,
    other: BTreeMap<String, Usage>,
    label: &str,
) -> BTreeMap<String, Usage> {
    main.extend(other.into_iter().map(|(key, usage)| (format!("{key} {label}"), usage)));
    main
}
