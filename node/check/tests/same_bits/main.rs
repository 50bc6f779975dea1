//! Same request, same bits: through the real engine, a request's tokens and log-probabilities are
//! those that it gets alone, whatever else is going on. Each test also shows, from the steps that
//! reached the device, that its condition really arose.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod bench;
mod conditions;
mod requests;
mod subject;
mod watched;

/// Every condition as a test of each of `$subjects`.
macro_rules! under_every_condition {
    ($subjects:expr) => {
        under_every_condition!($subjects;
            a_request_alone_repeats_itself_and_its_seed_matters,
            a_batch_changes_no_bit,
            chunking_changes_no_bit,
            the_prefix_cache_changes_no_bit,
            preemption_changes_no_bit,
            resuming_part_way_changes_no_bit,
            turning_kernels_off_and_on_again_changes_no_bit
        );
    };
    ($subjects:expr; $($condition:ident),+) => {$(
        #[test]
        fn $condition() {
            $subjects.iter().for_each(crate::conditions::$condition);
        }
    )+};
}

// After the macro, which it uses.
mod split;

mod cpu {
    use std::sync::{Arc, LazyLock};

    use lazaret_backend::{Backend, BackendKind, Flags};
    use lazaret_cpu::{CpuBackend, CpuOptions};
    use lazaret_graph::{Graph, WeightType};
    use lazaret_model::synthetic::{Mix, Shape};

    use crate::subject::{Effort, KV, Subject};

    pub fn open(graph: Arc<Graph>, flags: Flags, threads: usize) -> Box<dyn Backend> {
        let options = CpuOptions { threads: Some(threads), kv: KV, flags };
        Box::new(CpuBackend::open(graph, &options).unwrap())
    }

    static SUBJECTS: LazyLock<[Subject; 6]> = LazyLock::new(|| {
        let (tuned, plain) = (Flags::default, Flags::all_off(BackendKind::Cpu));
        [
            (Shape::TINY_QWEN3, Mix::Q4KM, tuned(), Effort::Full),
            (Shape::TINY_QWEN3MOE, Mix::Cycle, tuned(), Effort::Full),
            (Shape::TINY_ZAYA1, Mix::Q4KM, tuned(), Effort::Full),
            (Shape::TINY_QWEN2, WeightType::BF16.into(), tuned(), Effort::Light),
            (Shape::TINY_QWEN3MOE, WeightType::F32.into(), tuned(), Effort::Light),
            (Shape::TINY_LLAMA, WeightType::Q8_0.into(), plain, Effort::Light),
        ]
        .map(|(shape, mix, flags, effort)| {
            Subject::new(shape, mix, flags, effort, |graph, flags| open(graph, flags, 1))
        })
    });

    under_every_condition!(SUBJECTS);

    #[test]
    fn the_number_of_threads_changes_no_bit() {
        for subject in SUBJECTS.iter() {
            for threads in [2, 3, 7] {
                let mut run =
                    subject.run_on(open(subject.graph.clone(), subject.flags.clone(), threads));
                run.add(0..4);
                run.finish_and_compare(&format!("on {threads} threads"));
            }
        }
    }
}

/// On the best Vulkan device.
mod vulkan {
    use std::sync::LazyLock;

    use lazaret_backend::{Backend, Flags};
    use lazaret_graph::WeightType;
    use lazaret_model::synthetic::{Mix, Shape};
    use lazaret_vulkan::{VulkanBackend, VulkanOptions};

    use crate::subject::{Effort, KV, Subject};

    static SUBJECTS: LazyLock<Vec<Subject>> = LazyLock::new(|| {
        let gpus = lazaret_vulkan::devices().expect("no Vulkan loader: tests/run installs one");
        let gpu = gpus.first().expect("no Vulkan device: tests/run installs lavapipe");
        let least_zaya = Shape {
            hidden: 64,
            ffn: 64,
            heads: 2,
            kv_heads: 1,
            head_dim: 32,
            router: 32,
            ..Shape::TINY_ZAYA1
        };
        let models = [
            (Shape::TINY_QWEN3MOE, WeightType::Q8_0.into()),
            (Shape::TINY_QWEN2, WeightType::F16.into()),
            (if gpu.software { least_zaya } else { Shape::TINY_ZAYA1 }, WeightType::Q8_0.into()),
            (Shape::TINY_QWEN3, Mix::Q4KM),
            (Shape::TINY_QWEN3MOE, Mix::Iq4Xs),
            (Shape::TINY_QWEN3MOE, WeightType::BF16.into()),
        ];
        // Lavapipe takes seconds to compile each shader, and every weight type has its own.
        let (count, effort) = if gpu.software { (3, Effort::Light) } else { (6, Effort::Full) };
        let open = |graph, flags| -> Box<dyn Backend> {
            let options = VulkanOptions { index: gpu.index, kv: KV, flags, ..Default::default() };
            let mut backend = VulkanBackend::open(graph, &options).unwrap();
            backend.poison().unwrap();
            Box::new(backend)
        };
        let subject = |(shape, mix)| Subject::new(shape, mix, Flags::default(), effort, open);
        models.into_iter().take(count).map(subject).collect()
    });

    under_every_condition!(SUBJECTS);
}
