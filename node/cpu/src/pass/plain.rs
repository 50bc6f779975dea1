//! The plain variants: each operation by itself.

use lazaret_cpu_kernels::{GRAIN, Recent, Segment, plain};
use lazaret_graph::{Add, MatMul, Op, Projected, RopePairing, Side, Value};

use super::Pass;
use crate::values::Values;

impl Pass<'_> {
    pub(super) fn plain(&mut self, op: &Op) {
        let Self { graph, weights, pool, cache, history, values, batch, .. } = self;
        let heads = cache.heads();
        match *op {
            Op::Embed(embed) => values.update(embed.out, |_, out| {
                let table = weights.stored(embed.table, 0);
                for (token, out) in self.tokens.iter().zip(out.chunks_mut(table.cols)) {
                    table.kind.dequantise(table.row(token.0 as usize), out);
                }
            }),
            Op::Affine(affine) => values.update(affine.value, |_, out| {
                let [scale, bias] = [affine.scale, affine.bias].map(|id| weights.vector(id));
                for (out, (scale, bias)) in out.iter_mut().zip(scale.iter().zip(bias).cycle()) {
                    *out = (*out + bias) * scale;
                }
            }),
            Op::Norm(norm) => values.produce(op, norm.out, |values, out| {
                let (input, weight) = (values.get(norm.input), weights.vector(norm.weight));
                let size = GRAIN.next_multiple_of(weight.len());
                pool.chunks(out, size, |index, out| {
                    out.copy_from_slice(&input[index * size..][..out.len()]);
                    plain::norms(out, weight, norm.epsilon);
                });
            }),
            Op::HeadNorm(norm) => values.update(norm.value, |_, out| {
                plain::norms(out, weights.vector(norm.weight), norm.epsilon);
            }),
            Op::MatMul(product) => self.plain_matmul(op, product),
            Op::Convolve(own) => values.update(own.out, |values, out| {
                let (layer, products) = (own.from.layer, products(values, own.from));
                let [channels, mixing] = [own.channels, own.mixing].map(|id| weights.vector(id));
                let recent = Recent { history, layer, batch, heads, products };
                recent.convolve(pool, own.side == Side::Keys, channels, mixing, out);
            }),
            Op::Delay(delay) => values.update(delay.out, |values, out| {
                let (layer, products) = (delay.from.layer, products(values, delay.from));
                Recent { history, layer, batch, heads, products }.delay(out);
            }),
            Op::Remember(from) => history.remember(from.layer, batch, products(values, from)),
            Op::Rope(value) => self.plain_rope(value),
            Op::KvWrite(write) => {
                let width = graph.width(write.k);
                let rows = values.get(write.k).chunks(width).zip(values.get(write.v).chunks(width));
                for ((pages, position), (k, v)) in Segment::places(batch).zip(rows) {
                    cache.write(write.layer, pages, position, k, v);
                }
            }
            Op::Attention(attention) => values.produce(op, attention.out, |values, out| {
                plain::attention(pool, cache, attention.layer, batch, values.get(attention.q), out);
            }),
            Op::Add(Add { value, into, scales: Some(scales) }) => {
                values.update(into, |values, into| {
                    let (width, value) = (graph.width(value), values.get(value));
                    pool.chunks(into, width, |row, into| {
                        plain::blend(into, &value[row * width..], weights.vector(scales));
                    });
                })
            }
            Op::Add(add) => values.update(add.into, |values, into| {
                let value = values.get(add.value);
                pool.chunks(into, GRAIN, |index, into| {
                    plain::add_scaled(into, 1.0, &value[index * GRAIN..])
                });
            }),
            Op::SwiGlu(glu) => values.produce(op, glu.out, |values, out| {
                let (gate, up) = (values.get(glu.gate), values.get(glu.up));
                pool.chunks(out, GRAIN, |index, out| {
                    plain::swiglu(&gate[index * GRAIN..], &up[index * GRAIN..], out);
                });
            }),
            Op::Gelu(value) => values.update(value, |_, out| {
                pool.chunks(out, GRAIN, |_, out| out.iter_mut().for_each(|x| *x = plain::gelu(*x)));
            }),
            Op::Route(route) => {
                let rows = values.get(route.logits).chunks(graph.width(route.logits));
                let choose = |logits| match route.balance {
                    Some(balance) => vec![plain::balanced_route(logits, weights.vector(balance))],
                    None => plain::route(logits, graph.experts_used, route.renormalise),
                };
                self.routes = rows.flat_map(choose).collect();
            }
            Op::ExpertMatMul(product) => self.plain_expert_matmul(op, product),
            Op::ExpertSum(sum) => values.produce(op, sum.out, |values, out| {
                let (input, width) = (values.get(sum.input), graph.width(sum.out));
                pool.chunks(out, width, |row, out| {
                    out.fill(0.0);
                    for choice in row * graph.experts_used..(row + 1) * graph.experts_used {
                        plain::add_scaled(out, self.routes[choice].1, &input[choice * width..]);
                    }
                });
            }),
            // The back end draws tokens itself, once the head has run.
            Op::Sample(_) => {}
        }
    }

    fn plain_matmul(&mut self, op: &Op, product: MatMul) {
        let matrix = self.weights.stored(product.weight, 0);
        self.values.produce(op, product.out, |values, out| {
            let inputs: Vec<_> = values.get(product.input).chunks(matrix.cols).collect();
            let mut rows: Vec<_> = out.chunks_mut(matrix.rows).collect();
            plain::matmul(self.pool, matrix, &inputs, &mut rows);
            if let Some(bias) = product.bias.map(|id| self.weights.vector(id)) {
                rows.into_iter().for_each(|row| plain::add_scaled(row, 1.0, bias));
            }
        });
    }

    fn plain_expert_matmul(&mut self, op: &Op, product: MatMul) {
        let tensor = self.graph.tensor(product.weight);
        let choices_per_input = self.graph.experts_used / self.graph.vectors_per_row(product.input);
        self.values.produce(op, product.out, |values, out| {
            let input = values.get(product.input);
            let mut by_expert: Vec<_> = (0..tensor.matrices).map(|_| (vec![], vec![])).collect();
            for (choice, out) in out.chunks_mut(tensor.rows).enumerate() {
                let (inputs, outs) = &mut by_expert[self.routes[choice].0];
                inputs.push(&input[choice / choices_per_input * tensor.cols..][..tensor.cols]);
                outs.push(out);
            }
            for (expert, (inputs, outs)) in by_expert.iter_mut().enumerate() {
                plain::matmul(self.pool, self.weights.stored(product.weight, expert), inputs, outs);
            }
        });
    }

    fn plain_rope(&mut self, value: Value) {
        let (dim, width) = (self.graph.attention.head_dim, self.graph.width(value));
        let pairs = self.graph.rope.frequencies.len();
        let halves = self.graph.rope.pairing == RopePairing::Halves;
        self.values.update(value, |_, out| {
            for (row, turns) in out.chunks_mut(width).zip(self.turns.chunks(pairs)) {
                row.chunks_mut(dim).for_each(|head| plain::rope(head, turns, halves));
            }
        });
    }
}

fn products(values: &Values, from: Projected) -> [&[f32]; 3] {
    [from.q, from.k, from.v].map(|value| values.get(value))
}
