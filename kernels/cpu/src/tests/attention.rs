use std::ops::Range;

use half::f16;

use super::{Noise, assert_close, bits};
use crate::{Attention, Heads, Isa, KvCache, PAGE, Pool, Segment, Sharing, plain};

const LENGTHS: [usize; 10] = [1, 63, 64, 65, 256, 257, 2048, 2049, 2112, 4800];
const SHARINGS: [Sharing; 3] = [Sharing::Heads, Sharing::Rows, Sharing::Splits];
const LAYER: usize = 1;

/// One sequence, on pages out of order, in a cache that is otherwise NaN.
struct Sequence {
    cache: KvCache,
    pages: Vec<usize>,
    length: usize,
}

impl Sequence {
    fn new(heads: Heads, room: usize) -> Self {
        let count = room.div_ceil(PAGE);
        let mut cache = KvCache::new(count + 1, 2, heads).unwrap();
        cache.poison();
        Self { cache, pages: (1..=count).rev().collect(), length: 0 }
    }

    fn k_and_v(&self, position: usize) -> [Vec<f32>; 2] {
        let (heads, mut noise) = (self.cache.heads(), Noise::new(position));
        [2.0, 1.0].map(|limit| noise.floats(heads.kv * heads.dim, limit))
    }

    fn grow_to(&mut self, length: usize) {
        for position in self.length..length {
            let [k, v] = self.k_and_v(position);
            self.cache.write(LAYER, &self.pages, position, &k, &v);
        }
        self.length = length;
    }

    /// Scores have a spread of about 3, so a few positions outweigh the rest.
    fn queries(&self, rows: &Range<usize>) -> Vec<f32> {
        let width = self.cache.heads().query * self.cache.heads().dim;
        rows.clone().flat_map(|position| Noise::new(position + 9999).floats(width, 4.5)).collect()
    }

    fn attend(&self, rows: Range<usize>, threads: usize, how: Option<(Isa, Sharing)>) -> Vec<f32> {
        let batch = &[Segment { start: rows.start, rows: rows.len(), pages: self.pages.clone() }];
        let (q, cache, pool) =
            (&self.queries(&rows), &self.cache, &mut Pool::new(threads).unwrap());
        let mut out = vec![f32::NAN; q.len()];
        match how {
            Some((isa, sharing)) => {
                Attention { isa, sharing, cache, layer: LAYER, batch, q }.run(pool, &mut out);
            }
            None => plain::attention(pool, cache, LAYER, batch, q, &mut out),
        }
        out
    }
}

#[test]
fn plain_attention_is_the_definition() {
    let heads = Heads { query: 6, kv: 2, dim: 96 };
    let mut sequence = Sequence::new(heads, 140);
    sequence.grow_to(140);
    let stored: Vec<_> = (0..140).map(|position| sequence.k_and_v(position)).collect();
    let at = |position: usize, side: usize, index: usize| {
        f16::from_f32(stored[position][side][index]).to_f64()
    };
    let mut expected = Vec::new();
    for (index, q) in sequence.queries(&(60..140)).chunks(heads.dim).enumerate() {
        let (last, first) = (60 + index / heads.query, index % heads.query / 3 * heads.dim);
        let score = |j| (0..heads.dim).map(|e| f64::from(q[e]) * at(j, 0, first + e)).sum::<f64>();
        let weights: Vec<_> = (0..=last).map(|j| (score(j) / 96f64.sqrt()).exp()).collect();
        let mean = |e| {
            (0..=last).map(|j| weights[j] * at(j, 1, e)).sum::<f64>() / weights.iter().sum::<f64>()
        };
        expected.extend((first..first + heads.dim).map(|e| mean(e) as f32));
    }
    assert_close(&sequence.attend(60..140, 2, None), &expected, 1e-5, "plain");
}

#[test]
fn every_tuned_attention_matches_the_plain_one_at_every_length_group_and_head_size() {
    let usual = [64, 128].into_iter().flat_map(|dim| (1..=8).map(move |group| (group, dim)));
    for (group, dim) in usual.chain([(2, 32), (3, 96), (1, 256), (50, 32)]) {
        let mut sequence = Sequence::new(Heads { query: 2 * group, kv: 2, dim }, 4800);
        for length in LENGTHS {
            sequence.grow_to(length);
            let rows = length.saturating_sub(3)..length;
            let expected = sequence.attend(rows.clone(), 1, None);
            for how in Isa::all().flat_map(|isa| SHARINGS.map(|sharing| (isa, sharing))) {
                let case = format!("{how:?}, group {group}, {dim} wide, {length} long");
                assert_close(&sequence.attend(rows.clone(), 1, Some(how)), &expected, 2e-5, &case);
            }
        }
    }
}

#[test]
fn a_row_has_the_same_bits_alone_and_in_any_tile_on_any_threads() {
    let mut sequence = Sequence::new(Heads { query: 6, kv: 2, dim: 64 }, 530);
    sequence.grow_to(530);
    for how in Isa::all().flat_map(|isa| SHARINGS.map(|sharing| (isa, sharing))) {
        let whole = sequence.attend(200..530, 1, Some(how));
        // Few rows on several threads make the splits tasks of their own.
        for (rows, threads) in
            [(255..256, 1), (256..257, 3), (529..530, 2), (249..262, 3), (443..520, 4)]
        {
            let part = sequence.attend(rows.clone(), threads, Some(how));
            let same = &whole[(rows.start - 200) * 6 * 64..][..part.len()];
            assert_eq!(bits(&part), bits(same), "{how:?}, {rows:?}");
        }
    }
}

#[test]
fn nan_in_the_cache_spoils_the_rows_that_see_it_and_no_earlier_one() {
    for side in 0..2 {
        let mut sequence = Sequence::new(Heads { query: 2, kv: 1, dim: 64 }, 310);
        sequence.grow_to(310);
        let mut row = sequence.k_and_v(300);
        row[side].fill(f32::NAN);
        sequence.cache.write(LAYER, &sequence.pages, 300, &row[0], &row[1]);
        for how in Isa::all().flat_map(|isa| SHARINGS.map(|sharing| (isa, sharing))) {
            let out = sequence.attend(295..310, 1, Some(how));
            let (before, after) = out.split_at(5 * 2 * 64);
            assert!(before.iter().all(|x| x.is_finite()), "{how:?}");
            assert!(after.iter().all(|x| x.is_nan()), "{how:?}");
        }
    }
}
