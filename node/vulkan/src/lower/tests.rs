//! Checks on dispatches that need no device. No driver or validation layer would see these faults.

use std::collections::HashMap;

use lazaret_backend::{BackendKind, Capacity, Device, Feature, Flags, Limits, Plan};
use lazaret_model::synthetic::{self, Mix, Shape};
use lazaret_shaders::{Library, ParameterKind};

use super::*;
use crate::api::Capabilities;
use crate::dispatch::{Argument, barriers};
use crate::program::bind;
use crate::tuning::Tuning;

const LIMITS: Limits = Limits {
    capacity: Capacity { context: 256, pages: 4 },
    prompt_rows: 512,
    generated_rows: 64,
    outputs: 64,
    slots: 4,
    steps_in_flight: 2,
};

/// A device like the H100.
fn target() -> Target {
    let device = Device {
        backend: BackendKind::Vulkan,
        id: String::new(),
        name: String::new(),
        class: String::new(),
        features: vec![Feature::Matrices],
        constants: String::new(),
    };
    let capabilities = Capabilities {
        subgroup: 32,
        integer_dot: true,
        matrices: Some([16; 3]),
        integer_matrices: Some([16, 8, 32]),
        shared_bytes: 49152,
        max_threads: 1024,
    };
    Target {
        device,
        capabilities,
        tuning: Tuning::nvidia(),
        library: Library::new(None).unwrap(),
        software: false,
    }
}

/// Calls `check` with every kind of step of `shape`, as one list of dispatches and their barriers.
fn each_step(
    shape: Shape,
    flags: &Flags,
    target: &Target,
    mut check: impl FnMut(&[Dispatch], &[bool], &Placement),
) {
    let graph = synthetic::graph(&shape, Mix::Q4KM, 0);
    let mut end = 0;
    let placement = Placement::new(&graph, &LIMITS, |bytes| {
        end += bytes;
        Region { address: end - bytes, bytes }
    });
    let plan = Plan::new(&graph, &target.device, flags);
    let context = Context { graph: &graph, plan: &plan, placement: &placement, target };
    let steps = [
        (Role::Generated, 1, false),
        (Role::Generated, 16, false),
        (Role::Generated, 4, true),
        (Role::Prompt, 512, true),
    ];
    for (role, rows, replays) in steps {
        let parts = [
            Part::Body { role, rows, replays },
            Part::Head { rows: rows.min(64), gathered: replays },
            Part::Sample(Passes { random: true, top_k: true, top_p: true }),
        ];
        let parts = parts.map(|part| lower(context, part).unwrap());
        let before: Vec<bool> = parts.iter().flat_map(|part| barriers(part)).collect();
        check(&parts.concat(), &before, &placement);
    }
}

fn all_flags() -> Vec<Flags> {
    let off = |variant: &lazaret_backend::Variant| {
        let mut flags = Flags::default();
        flags.set(variant.name, false).unwrap();
        flags
    };
    let ends = [Flags::default(), Flags::all_off(BackendKind::Vulkan)];
    BackendKind::Vulkan.tuned().iter().map(off).chain(ends).collect()
}

/// Follows the last write and the last read of each buffer, and names the first use that no barrier
/// separates from one that it depends on.
fn first_race(dispatches: &[Dispatch], barriers: &[bool]) -> Option<String> {
    let (mut written, mut read, mut period) = (HashMap::new(), HashMap::new(), 0);
    let key = |place: Place| match place {
        Place::Step(_) => "the step".to_owned(),
        other => format!("{other:?}"),
    };
    for (dispatch, &barrier) in dispatches.iter().zip(barriers) {
        period += usize::from(barrier);
        let uses = dispatch.arguments.iter().filter_map(|&(name, argument)| match argument {
            Argument::Count(_) => None,
            Argument::Reads(place) => Some((name, key(place), false)),
            Argument::Writes(place) => Some((name, key(place), true)),
        });
        for (name, key, writes) in uses.clone() {
            if written.get(&key) == Some(&period) || (writes && read.get(&key) == Some(&period)) {
                return Some(format!("{name} of {}", dispatch.label));
            }
        }
        for (_, key, writes) in uses {
            if writes { &mut written } else { &mut read }.insert(key, period);
        }
    }
    None
}

#[test]
fn a_barrier_stands_between_every_write_and_its_other_uses_and_none_is_spare() {
    let target = target();
    for shape in [Shape::TINY_QWEN2, Shape::TINY_QWEN3MOE, Shape::TINY_ZAYA1] {
        for flags in all_flags() {
            each_step(shape, &flags, &target, |dispatches, barriers, _| {
                assert_eq!(first_race(dispatches, barriers), None);
            });
        }
        each_step(shape, &Flags::default(), &target, |dispatches, barriers, _| {
            for index in (1..barriers.len()).filter(|&index| barriers[index]) {
                let mut fewer = barriers.to_vec();
                fewer[index] = false;
                assert!(
                    first_race(dispatches, &fewer).is_some(),
                    "before {}",
                    dispatches[index].label
                );
            }
        });
    }
}

#[test]
fn no_dispatch_reads_scratch_that_its_step_has_not_written() {
    let target = target();
    for flags in all_flags() {
        each_step(Shape::TINY_QWEN3MOE, &flags, &target, |dispatches, _, placement| {
            let mut ready = vec![Place::HostStep, placement.drawn.into()];
            for dispatch in dispatches {
                let places = dispatch.arguments.iter().map(|(_, argument)| *argument);
                ready.extend(places.filter_map(|argument| {
                    if let Argument::Writes(place) = argument { Some(place) } else { None }
                }));
                for (name, argument) in &dispatch.arguments {
                    let &Argument::Reads(place) = argument else { continue };
                    let is_weight = matches!(place, Place::Device(region) if region.address < placement.first_scratch().address);
                    assert!(
                        is_weight || ready.iter().any(|other| other.overlaps(place)),
                        "{name} of {}",
                        dispatch.label
                    );
                }
            }
        });
    }
}

#[test]
fn a_dispatch_cannot_call_a_buffer_read_only_if_its_shader_may_write_it() {
    let library = Library::new(None).unwrap();
    let dispatch = Dispatch::new("add.comp", 64);
    let result =
        library.parameters(&dispatch.shader).iter().find(|parameter| parameter.name == "result");
    assert_eq!(result.unwrap().kind, ParameterKind::WritableBuffer);
    assert!(bind(&dispatch.clone().writes("result", Region::default()), &library).is_ok());
    assert!(bind(&dispatch.reads("result", Region::default()), &library).is_err());
}

#[test]
fn a_generated_token_takes_six_dispatches_a_layer_seven_with_experts_and_nine_in_zaya1() {
    let target = target();
    for (shape, expected) in
        [(Shape::TINY_QWEN3, 6), (Shape::TINY_QWEN3MOE, 7), (Shape::TINY_ZAYA1, 9)]
    {
        let lengths = [2, 3].map(|layers| {
            let mut first = None;
            each_step(Shape { layers, ..shape }, &Flags::default(), &target, |dispatches, _, _| {
                first.get_or_insert(dispatches.len());
            });
            first.unwrap()
        });
        assert_eq!(lengths[1] - lengths[0], expected);
    }
}

/// Lavapipe never takes the paths for subgroups of 32, or unrolls what a GPU does.
#[test]
fn every_shader_for_a_real_gpu_compiles() {
    let target = target();
    let mut shaders = std::collections::HashSet::new();
    each_step(Shape::TINY_QWEN3MOE, &Flags::default(), &target, |dispatches, _, _| {
        shaders.extend(dispatches.iter().map(|dispatch| dispatch.shader.clone()));
    });
    let zaya = Shape { layers: 2, hidden: 256, ffn: 256, vocab: 256, ..Shape::ZAYA1_8B };
    each_step(zaya, &Flags::default(), &target, |dispatches, _, _| {
        let is_its_own =
            |label: &str| ["convolve_qkv", "router_mlp"].iter().any(|name| label.starts_with(name));
        shaders
            .extend(dispatches.iter().filter(|d| is_its_own(&d.label)).map(|d| d.shader.clone()));
    });
    for shader in shaders {
        assert!(!target.library.compile(&shader).unwrap().is_empty());
    }
}
