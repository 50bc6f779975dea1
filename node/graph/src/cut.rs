//! Cutting a model between two layers, so that each part can run on a device of its own.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Add, Affine, Attention, AttentionShape, Convolve, Delay, Embed, Graph, HeadNorm, KvWrite,
    MatMul, Norm, Op, Route, TensorId, Value,
};

impl Graph {
    /// The embedding with the layers before `layer`, and the rest with the head. Each must get a
    /// layer. Both keep every value's number, and number their own tensors and layers from 0.
    pub fn cut(&self, layer: usize) -> [Self; 2] {
        let (before, after) = self.body.split_at(self.start_of(layer));
        [
            self.part(before, &[], 0, layer),
            self.part(after, &self.head, layer, self.attention.layers - layer),
        ]
    }

    /// The values that the body reads before it writes them, which the part before a cut must
    /// supply. A whole model has none.
    pub fn inputs(&self) -> Vec<Value> {
        let comes_in = |&value: &Value| {
            let first = self.body.iter().find(|op| op.reads(value) || op.writes() == Some(value));
            first.is_some_and(|op| op.reads(value))
        };
        (0..self.values.len()).map(Value).filter(comes_in).collect()
    }

    /// The tensors that the head and the layers from `layer` on do not read.
    pub fn tensors_before(&self, layer: usize) -> BTreeSet<TensorId> {
        let (before, after) = self.body.split_at(self.start_of(layer));
        let later: BTreeSet<_> = after.iter().chain(&self.head).flat_map(Op::tensors).collect();
        before.iter().flat_map(Op::tensors).filter(|id| !later.contains(id)).collect()
    }

    /// A layer starts after the last change to the residual that comes before its cache write.
    fn start_of(&self, layer: usize) -> usize {
        let stores = |op: &Op| matches!(op, Op::KvWrite(store) if store.layer == layer);
        let earlier = &self.body[..self.body.iter().position(stores).unwrap_or(self.body.len())];
        earlier.iter().rposition(|op| op.writes() == Some(self.residual)).map_or(0, |last| last + 1)
    }

    fn part(&self, body: &[Op], head: &[Op], first_layer: usize, layers: usize) -> Self {
        let used: BTreeSet<_> = body.iter().chain(head).flat_map(Op::tensors).collect();
        let ids: BTreeMap<_, _> = used.iter().copied().zip((0..).map(TensorId)).collect();
        let renumber = |&op: &Op| {
            let mut op = op;
            tensors_mut(&mut op).into_iter().flatten().for_each(|id| *id = ids[id]);
            layer_mut(&mut op).into_iter().for_each(|layer| *layer -= first_layer);
            op
        };
        Self {
            tensors: used.iter().map(|&id| self.tensor(id).clone()).collect(),
            values: self.values.clone(),
            body: body.iter().map(renumber).collect(),
            head: head.iter().map(renumber).collect(),
            attention: AttentionShape { layers, ..self.attention },
            rope: self.rope.clone(),
            ..*self
        }
    }
}

fn tensors_mut(op: &mut Op) -> [Option<&mut TensorId>; 2] {
    match op {
        Op::Embed(Embed { table: only, .. })
        | Op::Norm(Norm { weight: only, .. })
        | Op::HeadNorm(HeadNorm { weight: only, .. }) => [Some(only), None],
        Op::Affine(Affine { scale: a, bias: b, .. })
        | Op::Convolve(Convolve { mixing: a, channels: b, .. }) => [Some(a), Some(b)],
        Op::MatMul(MatMul { weight, bias, .. }) | Op::ExpertMatMul(MatMul { weight, bias, .. }) => {
            [Some(weight), bias.as_mut()]
        }
        Op::Add(Add { scales: any, .. }) | Op::Route(Route { balance: any, .. }) => {
            [any.as_mut(), None]
        }
        Op::Delay(_)
        | Op::Remember(_)
        | Op::Rope(_)
        | Op::KvWrite(_)
        | Op::Attention(_)
        | Op::SwiGlu(_)
        | Op::Gelu(_)
        | Op::ExpertSum(_)
        | Op::Sample(_) => [None, None],
    }
}

fn layer_mut(op: &mut Op) -> Option<&mut usize> {
    match op {
        Op::KvWrite(KvWrite { layer, .. }) | Op::Attention(Attention { layer, .. }) => Some(layer),
        Op::Convolve(Convolve { from, .. })
        | Op::Delay(Delay { from, .. })
        | Op::Remember(from) => Some(&mut from.layer),
        _ => None,
    }
}
