use lazaret_graph::WeightType;
use lazaret_model::synthetic::{self, Mix, Shape};

#[test]
fn random_matrices_of_every_type_have_mean_zero_and_variance_one_over_fan_in() {
    for kind in WeightType::ALL {
        let graph = synthetic::graph(&Shape { layers: 1, vocab: 32, ..Shape::TINY_LLAMA }, kind, 1);
        let up = graph.tensors.iter().find(|tensor| tensor.name.contains("ffn_up")).unwrap();
        let weights: Vec<f32> = up.to_f32().iter().map(|w| w * (up.cols as f32).sqrt()).collect();
        let moment =
            |power| weights.iter().map(|w| w.powi(power)).sum::<f32>() / weights.len() as f32;
        assert_eq!(up.kind, kind);
        assert!(moment(1).abs() < 0.05 && (moment(2) - 1.0).abs() < 0.15, "{kind}");
    }
}

#[test]
fn a_seed_decides_every_byte() {
    let weights = |seed| {
        let graph = synthetic::graph(&Shape::TINY_QWEN2, Mix::Q4KM, seed);
        graph.tensors.into_iter().map(|tensor| tensor.data).collect::<Vec<_>>()
    };
    assert!(weights(1) == weights(1));
    assert!(weights(1).iter().zip(weights(2)).all(|(a, b)| *a != b));
}

#[test]
fn layers_share_their_activations() {
    for shape in Shape::TINY {
        let values = |layers| synthetic::graph(&Shape { layers, ..shape }, Mix::Iq4Xs, 0).values;
        assert_eq!(values(1), values(3));
    }
}
