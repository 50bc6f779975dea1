//! The forms that activations are held in: floats, f16, or packed int8 blocks.
//!
//! A kernel that makes a value looks ahead at its readers and writes the forms that they want, as
//! far as it can. A reader that then misses its form converts from the floats. So any flag can be
//! turned off alone, and its neighbours adapt.

use lazaret_backend::Stage;
use lazaret_graph::{Norm, Op, Value};

use super::Lowering;
use crate::backend::GENERATED_ROWS;
use crate::dispatch::{Dispatch, Extent, Section};
use crate::placement::{Activation, Region};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Forms(u8);

impl Forms {
    pub(super) const NONE: Self = Self(0);
    pub(super) const FLOATS: Self = Self(1);
    pub(super) const HALVES: Self = Self(2);
    pub(super) const PACKED: Self = Self(4);
    pub(super) const UNPACKED: Self = Self::FLOATS.and(Self::HALVES);
    pub(super) const ANY: Self = Self::UNPACKED.and(Self::PACKED);

    pub(super) const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(super) fn has(self, other: Self) -> bool {
        other.without(self) == Self::NONE
    }
}

/// What is known of a value at this point of the pass.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub at: Activation,
    forms: Forms,
    /// The epsilon of a norm whose division is left to the reader. See `residual.glsl`.
    pub unfinished_norm: Option<f32>,
}

impl Held {
    pub(super) fn new(at: Activation) -> Self {
        Self { at, forms: Forms::FLOATS, unfinished_norm: None }
    }
}

impl Lowering<'_> {
    /// The form in which the matvec kernels multiply `op`'s input.
    pub(super) fn matvec_form(&self, op: &lazaret_graph::MatMul) -> Forms {
        if self.format(op.weight).kind.is_quantised() { Forms::PACKED } else { Forms::FLOATS }
    }

    /// The columns in which `value` is packed, or 0 if vector follows vector. See `emit.glsl`.
    pub(super) fn across(&self, value: Value) -> usize {
        let in_columns = self.suits_matrices()
            && self.rows <= GENERATED_ROWS
            && self.context.graph.vectors_per_row(value) == 1;
        if in_columns { GENERATED_ROWS } else { 0 }
    }

    /// For each later reader of `value`, the form that it wants and whether it can finish a norm.
    fn readers(&self, value: Value) -> Vec<(Forms, bool)> {
        let mut readers = Vec::new();
        for binding in self.later {
            let name = binding.variant.name;
            for op in &self.ops[binding.ops.clone()] {
                match op {
                    _ if !op.reads(value) => {}
                    Op::MatMul(product) | Op::ExpertMatMul(product)
                        if name.starts_with("matvec") =>
                    {
                        readers.push((self.matvec_form(product), true));
                    }
                    Op::MatMul(_) | Op::ExpertMatMul(_) if name.starts_with("gemm") => {
                        readers.push((Forms::HALVES, false))
                    }
                    Op::Attention(_) if name == "flash_attention" => {
                        readers.push((Forms::HALVES, false))
                    }
                    _ => readers.push((Forms::FLOATS, false)),
                }
                if op.writes() == Some(value) {
                    return readers;
                }
            }
        }
        readers
    }

    pub(super) fn readers_finish_norms(&self, value: Value) -> bool {
        self.readers(value).iter().all(|&(_, finishes)| finishes)
    }

    /// Where a kernel that writes only floats is to put `value`.
    pub(super) fn make_floats(&mut self, value: Value) -> Region {
        let held = &mut self.held[value.0];
        *held = Held::new(held.at);
        held.at.floats
    }

    /// Chooses the forms in which a kernel that can write `possible` is to make `value`.
    pub(super) fn make(&mut self, value: Value, possible: Forms) -> Forms {
        let wanted = self.readers(value).iter().fold(Forms::NONE, |all, &(form, _)| all.and(form));
        let forms = match possible.has(wanted) && wanted != Forms::NONE {
            true => wanted,
            false => Forms(wanted.0 & possible.0).and(Forms::FLOATS),
        };
        let held = &mut self.held[value.0];
        *held = Held { forms, ..Held::new(held.at) };
        forms
    }

    /// Has a shader that includes `emit.glsl`, or names its outputs alike, write `forms` of `value`.
    pub(super) fn emitting(&self, dispatch: Dispatch, value: Value, forms: Forms) -> Dispatch {
        let at = self.held[value.0].at;
        let outputs = [
            (Forms::FLOATS, "EMIT_FLOATS", "out_floats", at.floats),
            (Forms::HALVES, "EMIT_HALVES", "out_halves", at.halves),
            (Forms::PACKED, "EMIT_PACKED", "out_packed", at.packed),
        ];
        outputs.into_iter().fold(
            dispatch
                .with("OUT_WIDTH", self.width(value))
                .with("OUT_ACROSS", if forms.has(Forms::PACKED) { self.across(value) } else { 0 }),
            |dispatch, (form, flag, name, region)| {
                dispatch
                    .with(flag, forms.has(form))
                    .may_write(name, forms.has(form).then_some(region))
            },
        )
    }

    /// Makes sure that `value` is held in `forms`.
    pub(super) fn need(&mut self, value: Value, forms: Forms) -> Activation {
        let held = self.held[value.0];
        let missing = forms.without(held.forms);
        if missing != Forms::NONE {
            let pack = self.pack(value).with("NORM", false).with("EPSILON", 0.0);
            self.push("convert", self.emitting(pack, value, missing));
            self.held[value.0].forms = held.forms.and(missing);
        }
        held.at
    }

    /// `value` as floats. Whatever made it saw this reader coming, so they are there.
    pub(super) fn floats(&self, value: Value) -> Region {
        debug_assert!(self.held[value.0].forms.has(Forms::FLOATS));
        self.held[value.0].at.floats
    }

    fn pack(&self, value: Value) -> Dispatch {
        // A lone row is quickest with a thread for each column. That sets the order of the norm's
        // sum, so it follows the stage and not the rows.
        let target = self.context.target;
        let most = if self.stage == Stage::Prompt { 256 } else { target.tuning.pack_threads };
        let threads = self
            .width(value)
            .next_power_of_two()
            .min(most)
            .min(1 << target.capabilities.max_threads.ilog2());
        Dispatch::new("pack.comp", threads)
            .over(self.vectors(value), 1)
            .reads("source", self.floats(value))
    }

    pub(super) fn norm_pack(&mut self, norm: &Norm) {
        let pack = self.pack(norm.input).with("NORM", true).with("EPSILON", norm.epsilon);
        let forms = self.make(norm.out, Forms::ANY);
        self.push(
            "norm",
            self.emitting(pack.reads("norm", self.tensor(norm.weight)), norm.out, forms),
        );
    }

    /// Has the head read a copy of the residual's rows that want an output.
    pub(super) fn gather(&mut self) {
        let (residual, gathered) = (self.context.graph.residual, self.context.placement.gathered);
        let gather = Dispatch::new("gather.comp", 256)
            .with("WIDTH", self.width(residual))
            .over(Extent::ROWS, 1)
            .reads("draws", Section::Draws)
            .reads("source", self.floats(residual))
            .writes("result", gathered);
        self.push("gather", gather);
        self.held[residual.0].at.floats = gathered;
    }
}
