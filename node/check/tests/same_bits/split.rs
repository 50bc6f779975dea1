//! The conditions on back ends that are made of others.

use std::sync::{Arc, LazyLock};

use lazaret_backend::{Backend, Flags, Paged, Sequel};
use lazaret_cpu::{CpuBackend, CpuOptions};
use lazaret_graph::{Graph, WeightType};
use lazaret_model::synthetic::Shape;
use lazaret_split::{HandOver, Layered};

use crate::subject::{Effort, KV, Subject};

fn cpu(graph: &Graph) -> Box<CpuBackend> {
    let options = CpuOptions { threads: Some(1), kv: KV, flags: Flags::default() };
    Box::new(CpuBackend::open(Arc::new(graph.clone()), &options).unwrap())
}

fn layered(graph: &Graph, open: impl Fn(&Graph) -> Box<dyn Sequel>) -> Box<Layered> {
    let [before, after] = graph.cut(1);
    Box::new(Layered::new(*cpu(&before), open(&after), [&before, &after]))
}

fn hand_over(graph: &Graph, prefill: Box<dyn Paged>, decoder: Box<dyn Paged>) -> Box<dyn Backend> {
    Box::new(HandOver::new(prefill, decoder, graph.vocab))
}

fn subject(shape: Shape, open: impl Fn(&Graph) -> Box<dyn Backend>) -> Subject {
    let mix = WeightType::Q8_0.into();
    Subject::new(shape, mix, Flags::default(), Effort::Light, |graph, _| open(&graph))
}

/// ZAYA1 has the most that must cross: a router state and a history.
static ON_CPUS: LazyLock<[Subject; 1]> = LazyLock::new(|| {
    let halves = |graph: &Graph| layered(graph, |after| cpu(after));
    [subject(Shape::TINY_ZAYA1, |graph| hand_over(graph, halves(graph), halves(graph)))]
});

under_every_condition!(ON_CPUS);

mod vulkan {
    use lazaret_backend::{LayerPage, PageId};
    use lazaret_model::synthetic;
    use lazaret_vulkan::{Gpu, VulkanBackend, VulkanOptions};

    use super::*;

    type Open = fn(&Graph) -> Box<dyn Backend>;

    static GPU: LazyLock<Gpu> = LazyLock::new(|| lazaret_vulkan::devices().unwrap().remove(0));

    fn gpu(graph: &Graph) -> Box<dyn Sequel> {
        let options = VulkanOptions { index: GPU.index, kv: KV, ..Default::default() };
        let mut backend = VulkanBackend::open(Arc::new(graph.clone()), &options).unwrap();
        backend.poison().unwrap();
        Box::new(backend)
    }

    /// The first alone takes activations onto the GPU and pages off it and on, and queues steps
    /// behind a prompt. It is all that lavapipe has time for.
    static SUBJECTS: LazyLock<Vec<Subject>> = LazyLock::new(|| {
        let placements: [Open; 4] = [
            |graph| hand_over(graph, layered(graph, gpu), gpu(graph)),
            |graph| layered(graph, gpu),
            |graph| hand_over(graph, cpu(graph), gpu(graph)),
            |graph| hand_over(graph, gpu(graph), cpu(graph)),
        ];
        let shapes = Shape::TINY.into_iter().rev();
        let all = shapes.flat_map(|shape| placements.map(|open| (shape, open)));
        let count = if GPU.software { 1 } else { usize::MAX };
        all.take(count).map(|(shape, open)| subject(shape, open)).collect()
    });

    under_every_condition!(SUBJECTS);

    #[test]
    fn answers_are_close_to_the_cpus_for_as_long_as_their_tokens_agree() {
        for (index, shared) in SUBJECTS.iter().enumerate() {
            let shape = Shape::TINY[Shape::TINY.len() - 1 - index / 4];
            let reference = subject(shape, |graph| cpu(graph));
            let pairs = shared.alone.iter().zip(&reference.alone).flat_map(|(own, expected)| {
                // The first token reads no page that has crossed.
                own.iter().zip(expected).take_while(|(a, b)| a.token == b.token).skip(1)
            });
            let mut gaps: Vec<_> = pairs.map(|(a, b)| (a.logprob - b.logprob).abs()).collect();
            gaps.sort_by(f32::total_cmp);
            let (count, median) = (gaps.len(), gaps[gaps.len() / 2]);
            println!("subject {index}: {count} tokens, with a median gap of {median}");
            assert!(count > 80 && median < 0.05, "subject {index}");
        }
    }

    #[test]
    fn a_page_comes_back_from_either_device_as_it_went_and_disturbs_no_other() {
        let graph = synthetic::graph(&Shape::TINY_ZAYA1, WeightType::Q8_0, 1);
        let devices: [Box<dyn Sequel>; 2] = [cpu(&graph), gpu(&graph)];
        for mut device in devices {
            let (blank, mut count) = (device.read_page(PageId(0)).unwrap(), 0_u16);
            let mut next = || {
                count = (count + 1) % 65_521;
                count
            };
            let mut fill = |like: &LayerPage| LayerPage {
                keys: like.keys.iter().map(|_| next()).collect(),
                values: like.values.iter().map(|_| next()).collect(),
                history: like.history.iter().map(|_| next().into()).collect(),
            };
            let pages =
                [2, 3, 1].map(|id| (PageId(id), blank.iter().map(&mut fill).collect::<Vec<_>>()));
            pages.iter().for_each(|(id, page)| device.write_page(*id, page).unwrap());
            assert!(pages.iter().all(|(id, page)| device.read_page(*id).unwrap() == *page));
        }
    }
}
