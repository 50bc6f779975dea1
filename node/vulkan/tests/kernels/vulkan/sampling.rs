//! The GPU's sampler against the rules, worked out here from the GPU's own logits.

use std::sync::Arc;

use lazaret_backend::*;
use lazaret_graph::{Graph, WeightType};
use lazaret_model::synthetic::{self, Shape};

use super::harness::*;

/// Its vocabulary is two chunks and a part.
fn model() -> Graph {
    let shape = Shape {
        layers: 1,
        hidden: 32,
        heads: 1,
        kv_heads: 1,
        head_dim: 32,
        ffn: 32,
        vocab: 4500,
        ..Shape::TINY_LLAMA
    };
    synthetic::graph(&shape, WeightType::F32, 11)
}

struct Table {
    gpu: Tested,
    logits: Vec<f32>,
    /// Tokens, best first.
    ranked: Vec<u32>,
}

const INPUT: [TokenId; 1] = [TokenId(9)];

impl Table {
    fn new() -> Self {
        let mut gpu = Tested::open(&Arc::new(model()));
        gpu.keep_only(&[]);
        let logits = logits(&mut *gpu, Role::Generated, vec![span(&[0], 0, &INPUT, Want::Logits)]);
        Self { gpu, ranked: ranked(&logits), logits }
    }

    fn draw(&mut self, draws: impl IntoIterator<Item = Draw>) -> Vec<Sampled> {
        let spans = (0..)
            .zip(draws)
            .map(|(page, draw)| span(&[page], 0, &INPUT, Want::Token(draw)))
            .collect();
        self.gpu
            .run(&Step { role: Role::Generated, spans }, LIMIT)
            .unwrap()
            .into_iter()
            .map(token)
            .collect()
    }
}

fn token(output: Output) -> Sampled {
    let Output::Token(sampled) = output else { panic!("{output:?} is not a token") };
    sampled
}

fn plain(sampling: Sampling) -> Draw {
    sampling.into()
}

fn ranked(logits: &[f32]) -> Vec<u32> {
    let mut tokens: Vec<u32> = (0..logits.len() as u32).collect();
    tokens.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
    tokens
}

/// Each token's probability under the rules of `lazaret_backend::Sampling`.
fn probabilities(logits: &[f32], sampling: &Sampling) -> Vec<f64> {
    let mut kept = ranked(logits);
    let best = logits[kept[0] as usize];
    let weight =
        |token: u32| f64::from((logits[token as usize] - best) / sampling.temperature).exp();
    if sampling.top_k > 0 {
        kept.truncate(sampling.top_k as usize);
    }
    let mut left = kept.iter().map(|&token| weight(token)).sum::<f64>() * f64::from(sampling.top_p);
    kept.retain(|&token| {
        let inside = left > 0.0 && weight(token) >= f64::from(sampling.min_p);
        left -= weight(token);
        inside
    });
    let total: f64 = kept.iter().map(|&token| weight(token)).sum();
    let mut all = vec![0.0; logits.len()];
    kept.iter().for_each(|&token| all[token as usize] = weight(token) / total);
    all
}

#[test]
fn greedy_takes_the_best_token_and_reports_the_likeliest_in_order() {
    let mut table = Table::new();
    let sampled = table.draw([plain(Sampling { top_logprobs: 20, ..Sampling::GREEDY })]).remove(0);
    let log_sum = table.logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln() as f32;
    assert_eq!((sampled.token, sampled.logprob), sampled.top[0]);
    assert_eq!(
        sampled.top.iter().map(|(token, _)| token.0).collect::<Vec<_>>(),
        table.ranked[..20]
    );
    for (token, logprob) in sampled.top {
        assert!((logprob - (table.logits[token.0 as usize] - log_sum)).abs() < 1e-4);
    }
}

#[test]
fn a_draw_lands_where_its_random_number_falls_among_the_tokens_that_are_kept() {
    let mut table = Table::new();
    let warm = Sampling { temperature: 1.3, ..Sampling::GREEDY };
    let settings = [
        warm,
        Sampling { temperature: 0.2, ..warm },
        Sampling { top_k: 1, ..warm },
        Sampling { top_k: 40, ..warm },
        Sampling { top_p: 0.8, ..warm },
        Sampling { min_p: 0.1, ..warm },
        Sampling { top_k: 300, top_p: 0.7, ..warm },
        Sampling { top_k: 4000, top_p: 0.99, min_p: 0.001, ..warm },
    ];
    // Mixed in one batch, since each row has to ignore the passes that only its neighbours need.
    let all: Vec<_> =
        (0..64).map(|seed| Sampling { seed, ..settings[seed as usize % settings.len()] }).collect();
    let drawn = table.draw(all.iter().copied().map(plain));
    for (sampling, sampled) in all.iter().zip(&drawn) {
        let (probabilities, token) =
            (probabilities(&table.logits, sampling), sampled.token.0 as usize);
        let before: f64 = probabilities[..token].iter().sum();
        let point = sampling.random_bits(1) as f64 / 2_f64.powi(64);
        assert!(probabilities[token] > 0.0, "{sampling:?} drew a token that was cut");
        assert!(
            (before - 2e-4..before + probabilities[token] + 2e-4).contains(&point),
            "{sampling:?}"
        );
    }
    for (sampling, sampled) in all.iter().zip(&drawn).take(settings.len()) {
        assert_eq!(&table.draw([plain(*sampling)])[0], sampled);
    }
}

#[test]
fn penalties_and_bias_change_the_choice_and_not_the_log_probabilities() {
    let mut table = Table::new();
    let [best, second, worst] = [0, 1, 4499].map(|rank| TokenId(table.ranked[rank]));
    let gap = table.logits[best.0 as usize] - table.logits[second.0 as usize];
    let ratio = table.logits[best.0 as usize] / table.logits[second.0 as usize];
    let with = |sampling, token, in_prompt, times_generated, bias| Draw {
        sampling,
        adjustments: vec![Adjustment { token, in_prompt, times_generated, bias }],
        mask: None,
    };
    let frequency = Sampling { frequency_penalty: gap * 0.4, ..Sampling::GREEDY };
    let presence = Sampling { presence_penalty: gap * 1.1, ..Sampling::GREEDY };
    let repetition =
        |factor: f32| Sampling { repetition_penalty: ratio.powf(factor), ..Sampling::GREEDY };
    let (draws, expected): (Vec<_>, Vec<_>) = [
        (with(frequency, best, false, 2, 0.0), best),
        (with(frequency, best, false, 3, 0.0), second),
        (with(presence, best, true, 0, 0.0), best),
        (with(presence, best, false, 1, 0.0), second),
        (with(repetition(0.9), best, true, 0, 0.0), best),
        (with(repetition(1.1), best, true, 0, 0.0), second),
        (with(repetition(1.1), best, false, 0, 0.0), best),
        (with(Sampling { temperature: 1.0, ..Sampling::GREEDY }, worst, false, 0, 100.0), worst),
    ]
    .into_iter()
    .unzip();
    let drawn = table.draw(draws);
    assert_eq!(drawn.iter().map(|sampled| sampled.token).collect::<Vec<_>>(), expected);
    assert!((drawn[0].logprob - drawn[1].logprob - gap).abs() < 1e-4);
}

#[test]
fn a_mask_leaves_its_own_tokens_in_their_own_proportions_and_its_neighbours_alone() {
    let mut table = Table::new();
    // The worst tokens, and none in the second chunk.
    let allowed = table.ranked[4400..].iter().filter(|&token| !(2048..4096).contains(token));
    let mask = Mask::of(allowed.copied().map(TokenId), 4500).unwrap();
    let mask_out = |(token, &logit)| if mask.allows(TokenId(token)) { logit } else { f32::MIN };
    let masked: Vec<f32> = (0..).zip(&table.logits).map(mask_out).collect();
    let warm = Sampling { temperature: 1.0, ..Sampling::GREEDY };
    let settings = [
        warm,
        Sampling { top_k: 3, ..warm },
        Sampling { top_k: 900, top_p: 0.6, ..warm },
        Sampling { temperature: 1e6, ..warm },
    ];
    let mut all: Vec<_> =
        (0..62).map(|seed| Sampling { seed, ..settings[seed as usize % 4] }).collect();
    all.push(Sampling::GREEDY);
    let best = TokenId(table.ranked[0]);
    let adjustments =
        vec![Adjustment { token: best, in_prompt: false, times_generated: 0, bias: 100.0 }];
    let draws = all.iter().map(|&sampling| Draw {
        sampling,
        adjustments: adjustments.clone(),
        mask: Some(mask.clone()),
    });
    let drawn = table.draw(draws.chain([plain(Sampling::GREEDY)]));

    assert_eq!([drawn[62].token, drawn[63].token], [TokenId(ranked(&masked)[0]), best]);
    for (sampling, sampled) in all[..62].iter().zip(&drawn) {
        let (probabilities, token) = (probabilities(&masked, sampling), sampled.token.0 as usize);
        let before: f64 = probabilities[..token].iter().sum();
        let point = sampling.random_bits(1) as f64 / 2_f64.powi(64);
        assert!(mask.allows(sampled.token), "{sampling:?}");
        assert!(
            (before - 2e-4..before + probabilities[token] + 2e-4).contains(&point),
            "{sampling:?}"
        );
        let gap = table.logits[best.0 as usize] - table.logits[token];
        assert!((drawn[63].logprob - sampled.logprob - gap).abs() < 1e-4);
    }
}

#[test]
fn scores_and_embeddings_are_the_cpus_in_any_company() {
    let graph = Arc::new(model());
    let (mut gpu, mut cpu) = (Tested::open(&graph), reference(&graph));
    gpu.keep_only(&[]);
    let text = tokens(&graph, 3, 9);
    let scores = span(&[1], 0, &text[..8], Want::Scores { next: text[4..].to_vec(), top: 3 });
    let spans = vec![
        span(&[0], 0, &text[..3], Want::Token(plain(Sampling::GREEDY))),
        scores,
        span(&[2], 0, &text[..5], Want::Embedding),
    ];
    // In the second step every row wants an output, so none is gathered.
    let last_rows = (0..2).map(|page| span(&[2 - page], 4, &text[4..5], Want::Embedding)).collect();
    let mut embeddings = Vec::new();
    for spans in [spans, last_rows] {
        let step = Step { role: Role::Prompt, spans };
        for pair in gpu.run(&step, LIMIT).unwrap().into_iter().zip(cpu.run(&step, LIMIT).unwrap()) {
            match pair {
                (Output::Token(found), Output::Token(expected)) => {
                    assert_eq!(found.token, expected.token)
                }
                (Output::Scores(found), Output::Scores(expected)) => {
                    assert!(found.iter().map(|score| &score.token).eq(&text[4..]));
                    let flat = |all: Vec<Sampled>| {
                        all.into_iter()
                            .flat_map(|s| [vec![(s.token, s.logprob)], s.top].concat())
                            .collect::<Vec<_>>()
                    };
                    let (found, expected) = (flat(found), flat(expected));
                    assert_eq!(found.len(), 5 * 4);
                    assert!(
                        found
                            .iter()
                            .zip(expected)
                            .all(|(a, b)| a.0 == b.0 && (a.1 - b.1).abs() < 0.02)
                    );
                }
                (Output::Embedding(found), Output::Embedding(expected)) => {
                    assert!(errors(&found, &expected, 32)[0] < FLOAT);
                    embeddings.push(found);
                }
                other => panic!("{other:?}"),
            }
        }
    }
    assert_eq!(embeddings, [&embeddings[0]; 3].map(Vec::clone));
}

#[test]
fn a_token_fed_back_on_the_gpu_counts_as_one_that_the_host_sent() {
    let mut table = Table::new();
    let sampling = Sampling { frequency_penalty: -30.0, ..Sampling::GREEDY };
    let first = TokenId(table.ranked[0]);
    for listed_before in [0, 1] {
        let listed = |times_generated| {
            let adjustment =
                Adjustment { token: first, in_prompt: false, times_generated, bias: 0.0 };
            Want::Token(Draw {
                sampling,
                adjustments: (times_generated > 0).then_some(adjustment).into_iter().collect(),
                mask: None,
            })
        };
        let step = |span| Step { role: Role::Generated, spans: vec![span] };
        table
            .gpu
            .submit(&step(span(&[0], 0, &INPUT, Want::Token(plain(Sampling::GREEDY)))))
            .unwrap();
        table
            .gpu
            .submit(&step(Span {
                input: Input::Drawn,
                ..span(&[0], 1, &[], listed(listed_before))
            }))
            .unwrap();
        assert_eq!(token(table.gpu.collect(LIMIT).unwrap().remove(0)).token, first);
        let fed_back = table.gpu.collect(LIMIT).unwrap();
        let sent = table
            .gpu
            .run(&step(span(&[0], 1, &[first], listed(listed_before + 1))), LIMIT)
            .unwrap();
        assert_eq!(fed_back, sent);
        assert_eq!(token(sent[0].clone()).token, first);
    }
}

#[test]
fn one_logit_that_is_not_a_number_is_reported_and_no_token_is_drawn() {
    for bad in [f32::NAN, f32::INFINITY] {
        let mut graph = model();
        let head = graph.head.iter().rev().find_map(|op| op.weight()).unwrap();
        let mut weights = graph.tensor(head).to_f32();
        weights[4400 * 32] = bad;
        graph.tensors[head.0].data =
            weights.iter().flat_map(|weight| weight.to_le_bytes()).collect();
        let mut gpu = Tested::open(&Arc::new(graph));
        gpu.keep_only(&[]);
        let warm = Sampling {
            temperature: 1.0,
            top_p: 0.5,
            top_k: 9,
            top_logprobs: 3,
            ..Sampling::GREEDY
        };
        let spans = vec![
            span(&[0], 0, &INPUT, Want::Token(plain(Sampling::GREEDY))),
            span(&[1], 0, &INPUT, Want::Token(plain(warm))),
        ];
        assert_eq!(
            gpu.run(&Step { role: Role::Generated, spans }, LIMIT).unwrap(),
            [Output::NotFinite, Output::NotFinite]
        );
    }
}
