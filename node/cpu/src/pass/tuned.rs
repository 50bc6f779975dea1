//! The tuned variants: each run of operations that the registry's CPU table covers.

use lazaret_backend::Variant;
use lazaret_cpu_kernels::{Attention, Finish, Isa, RopeStore, Sharing, Target};
use lazaret_graph::{self as graph, HeadNorm, KvWrite, MatMul, Op, RopePairing, Value};

use super::Pass;

impl Pass<'_> {
    pub(super) fn tuned(&mut self, variant: &Variant, ops: &[Op]) {
        use Op::*;
        let store = |product: graph::MatMul| (product, Finish::Store, product.out);
        let gated = |gate, up: graph::MatMul, out| {
            (gate, Finish::Gate { up: self.weights.packed_index(up.weight) }, out)
        };
        match *ops {
            [MatMul(product)] => self.products(&[store(product)]),
            [MatMul(q), MatMul(k), MatMul(v)] => self.products(&[q, k, v].map(store)),
            [MatMul(gate), MatMul(up), SwiGlu(glu)] => self.products(&[gated(gate, up, glu.out)]),
            [MatMul(product), Add(add)] if add.scales.is_some() => {
                self.products(&[store(product)]);
                self.plain(&ops[1]);
            }
            [MatMul(product), Add(add)] => self.products(&[(product, Finish::Add, add.into)]),
            [Route(_), ExpertMatMul(gate), ExpertMatMul(up), SwiGlu(glu)] => {
                let product = gated(gate, up, glu.out);
                self.plain(&ops[0]);
                self.products(&[product]);
            }
            [ExpertMatMul(down), ExpertSum(_), Add(_)] => {
                self.products(&[store(down)]);
                ops[1..].iter().for_each(|op| self.plain(op));
            }
            [HeadNorm(a), HeadNorm(b), Rope(q), Rope(_), KvWrite(write)] => {
                self.rope_store([Some(a), Some(b)], q, write);
            }
            [Rope(q), Rope(_), KvWrite(write)] => self.rope_store([None; 2], q, write),
            [Attention(attention)] => self.attention(variant, &ops[0], attention),
            _ => unreachable!("{} was bound to {ops:?}", variant.name),
        }
    }

    /// Products of one input, each with what becomes of its sums and where they go.
    fn products(&mut self, products: &[(MatMul, Finish, Value)]) {
        let target = |&(product, finish, _): &(MatMul, Finish, Value)| Target {
            matrix: self.weights.packed_index(product.weight),
            bias: product.bias.map(|bias| self.weights.vector(bias)),
            finish,
        };
        let targets: Vec<_> = products.iter().map(target).collect();
        let outs: Vec<_> = products.iter().map(|product| product.2).collect();
        let experts: Option<Vec<_>> = (self.graph.values[outs[0].0].per_expert)
            .then(|| self.routes.iter().map(|route| route.0).collect());

        let (input, weights) = (products[0].0.input, self.weights.packed());
        let input = (self.values.get(input), self.graph.width(input));
        self.operands.load(self.pool, weights, &targets, input, experts.as_deref());
        self.operands.multiply(self.pool, weights, &targets, self.values.all_mut(&outs));
    }

    fn rope_store(&mut self, norms: [Option<HeadNorm>; 2], q: Value, write: KvWrite) {
        let norm = |norm: HeadNorm| (self.weights.vector(norm.weight), norm.epsilon);
        let norms = norms.map(|found| found.map(norm));
        self.values.update(q, |values, q| {
            let kernel = RopeStore {
                isa: Isa::best(),
                layer: write.layer,
                batch: &self.batch,
                norms,
                turns: &self.turns,
                pairs: self.graph.rope.frequencies.len(),
                halves: self.graph.rope.pairing == RopePairing::Halves,
                k: values.get(write.k),
                v: values.get(write.v),
            };
            kernel.run(self.pool, self.cache, q);
        });
    }

    fn attention(&mut self, variant: &Variant, op: &Op, attention: graph::Attention) {
        let sharing = match variant.name {
            "decode_split" => Sharing::Splits,
            "flash_attention" => Sharing::Rows,
            _ => Sharing::Heads,
        };
        self.values.produce(op, attention.out, |values, out| {
            let kernel = Attention {
                isa: Isa::best(),
                sharing,
                cache: self.cache,
                layer: attention.layer,
                batch: &self.batch,
                q: values.get(attention.q),
            };
            kernel.run(self.pool, out);
        });
    }
}
