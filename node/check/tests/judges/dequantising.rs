//! Against the `gguf` package, on random bytes.

use std::fs;

use lazaret_graph::WeightType;

use crate::files::fixture;

#[test]
fn every_type_dequantises_to_exactly_what_the_gguf_package_gives() {
    for kind in WeightType::ALL {
        let read = |ending| fs::read(fixture(&format!("dequantised/{kind}.{ending}"))).unwrap();
        let (stored, expected) = (read("stored"), read("f32"));
        let expected: Vec<f32> =
            expected.as_chunks().0.iter().map(|&b| f32::from_le_bytes(b)).collect();
        assert_eq!((expected.len(), stored.len()), (16384, kind.row_bytes(16384)));
        let mut ours = vec![f32::NAN; expected.len()];
        kind.dequantise(&stored, &mut ours);
        for (index, (ours, expected)) in ours.iter().zip(&expected).enumerate() {
            assert_eq!(ours, expected, "weight {index} of {kind}");
        }
    }
}
