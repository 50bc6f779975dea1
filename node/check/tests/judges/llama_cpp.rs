//! Against llama.cpp on quantised weights. The mean has the looser limit because rounding can send
//! a token to another expert.

use crate::files::model;
use crate::reference::Reference;
use crate::route::{Route, on_every_route};

on_every_route!(the_tiny_shapes_agree);

fn the_tiny_shapes_agree(route: Route) {
    let mixes: &[&str] = if route.is_emulated() { &["q4_k_m"] } else { &["q4_k_m", "iq4_xs"] };
    let zaya = (!route.is_emulated()).then_some("zaya1");
    for architecture in ["llama", "qwen2", "qwen3", "qwen3moe"].into_iter().chain(zaya) {
        for mix in mixes {
            let name = format!("tiny-{architecture}-{mix}");
            let graph = model(&format!("tiny/{name}.gguf")).graph;
            for divergence in route.judge(&name, &graph, &Reference::read("llama.cpp", &name)) {
                assert!(
                    divergence.median <= 0.01 && divergence.mean <= 0.03,
                    "{name}: {divergence}"
                );
            }
        }
    }
}
