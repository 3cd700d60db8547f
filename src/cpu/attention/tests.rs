use fastrand::Rng;
use half::f16;

use super::*;
use crate::cpu::passes::{Trial, random_floats, split_rows};
use crate::plan::{Retention, Sight};

#[derive(Clone, Copy)]
struct Case {
    shape: KvLayer,
    group: usize,
    sight: Sight,
    cap: Option<f32>,
}

const PLAIN: Case = Case {
    shape: KvLayer {
        retention: Retention::Full,
        heads: 1,
        key_len: 8,
        value_len: 8,
        values_in_keys: false,
    },
    group: 1,
    sight: Sight::Causal,
    cap: None,
};

impl Case {
    fn with_heads(mut self, heads: usize, group: usize, key_len: usize, value_len: usize) -> Self {
        (self.shape.heads, self.group) = (heads, group);
        (self.shape.key_len, self.shape.value_len) = (key_len, value_len);
        self
    }

    fn scale(&self) -> f32 {
        6.0 / (self.shape.key_len as f32).sqrt()
    }

    /// Of a token's queries, keys and values.
    fn widths(&self) -> [usize; 3] {
        let KvLayer {
            heads,
            key_len,
            value_len,
            ..
        } = self.shape;
        let value_len = if self.shape.values_in_keys {
            0
        } else {
            value_len
        };
        [
            heads * self.group * key_len,
            heads * key_len,
            heads * value_len,
        ]
    }

    fn sees(&self, token: usize, other: usize) -> bool {
        match (self.sight, self.shape.retention) {
            (Sight::Around(reach), _) => token.abs_diff(other) <= reach,
            (Sight::Causal, Retention::Full) => other <= token,
            (Sight::Causal, Retention::Window(len)) => other <= token && token - other < len,
        }
    }

    fn naive(&self, rows: &[f32]) -> Vec<f64> {
        let KvLayer {
            heads,
            key_len,
            value_len,
            ..
        } = self.shape;
        let [queries, keys, values] = split_rows(rows, self.widths());
        let stored = |x: Vec<f32>| -> Vec<f64> {
            x.into_iter().map(|x| f16::from_f32(x).to_f64()).collect()
        };
        let (keys, values) = (stored(keys), stored(values));
        let mut out = Vec::new();
        for (index, query) in queries.chunks(key_len).enumerate() {
            let (token, head) = (index / self.group / heads, index / self.group % heads);
            let (mut sums, mut total) = (vec![0.0; value_len], 0.0);
            for other in
                (0..keys.len() / (heads * key_len)).filter(|&other| self.sees(token, other))
            {
                let key = &keys[(other * heads + head) * key_len..];
                let value = values
                    .get((other * heads + head) * value_len..)
                    .filter(|_| !values.is_empty());
                let dot: f64 = query.iter().zip(key).map(|(&q, k)| f64::from(q) * k).sum();
                let score = dot * f64::from(self.scale());
                let weight = self
                    .cap
                    .map(f64::from)
                    .map_or(score, |cap| cap * (score / cap).tanh())
                    .exp();
                total += weight;
                for (sum, value) in sums.iter_mut().zip(value.unwrap_or(key)) {
                    *sum += weight * value;
                }
            }
            out.extend(sums.iter().map(|sum| sum / total));
        }
        out
    }

    fn check(self, lens: &[usize]) {
        // The layer is not the first of its group, nor its group the first.
        let mut other = PLAIN.shape;
        other.retention = Retention::Window(3);
        let layers = &[other, self.shape, self.shape];
        let trial = Trial {
            layers,
            lens,
            divisible: self.sight == Sight::Causal,
            input_width: self.widths().iter().sum(),
            output_width: self.shape.heads * self.group * self.shape.value_len,
        };
        let (mut rng, mut input, mut expected) = (Rng::with_seed(5), Vec::new(), Vec::new());
        for len in lens {
            let rows = random_floats(&mut rng, len * trial.input_width);
            expected.extend(self.naive(&rows));
            input.extend(rows);
        }
        let mut kv = KvStore::for_layers(layers, trial.limits()).unwrap();
        let mut attention = Attention::for_layers(layers, trial.limits()).unwrap();
        let attend = Attend {
            layer: 2,
            sight: self.sight,
            scale: self.scale(),
            cap: self.cap,
        };
        trial.check(&input, &expected, |workers, batch, rows, out| {
            let [queries, keys, values] = split_rows(rows, self.widths());
            kv.store(workers, 2, batch, [&keys, &values]);
            attention.run(workers, &kv, &attend, batch, &queries, out);
        });
    }
}

#[test]
fn causal_attention_over_several_sequences() {
    PLAIN.check(&[530, 3, 270]);
    PLAIN
        .with_heads(3, 2, 20, 36)
        .check(&[1, 9, 17, 5, 70, 33, 16, 2]);
}

#[test]
fn windows_that_end_inside_strips_pages_and_spans() {
    for (window, group) in [(1, 2), (5, 1), (64, 3), (100, 1), (290, 1)] {
        let mut case = PLAIN.with_heads(1, group, 8, 8);
        case.shape.retention = Retention::Window(window);
        case.check(&[window + 330, 7, 11]);
    }
}

#[test]
fn tokens_that_see_both_ways() {
    for reach in [0, 6, 130, usize::MAX] {
        let sight = Sight::Around(reach);
        Case { sight, ..PLAIN }.check(&[290, 1, 12, 20, 4]);
    }
    let sight = Sight::Around(usize::MAX);
    Case { sight, ..PLAIN }
        .with_heads(3, 1, 32, 32)
        .check(&[10, 15, 3, 31, 66]);
}

#[test]
fn capped_scores() {
    let mut case = Case {
        cap: Some(1.5),
        ..PLAIN
    }
    .with_heads(2, 2, 16, 16);
    case.shape.retention = Retention::Window(21);
    case.check(&[90, 6]);
}

#[test]
fn values_that_are_the_start_of_their_keys() {
    let mut case = PLAIN;
    case.shape.values_in_keys = true;
    case.with_heads(1, 3, 576, 512).check(&[18, 2, 3]);
    case.with_heads(1, 2, 24, 20).check(&[280, 5, 9]);
    case.with_heads(2, 1, 48, 32).check(&[70]);
}

#[test]
fn many_query_heads_on_one_kv_head() {
    PLAIN.with_heads(1, 128, 8, 8).check(&[20]);
    PLAIN.with_heads(1, 4, 256, 256).check(&[20]);
    let mut case = PLAIN.with_heads(1, 28, 4, 4);
    case.shape.retention = Retention::Window(9);
    case.check(&[270]);
}
