//! The operations that work on each token's row by itself.

use super::*;
use crate::plan::{Activation, Combination, Index, Map};

const WIDTH: usize = 3 * 150;
const ACTIVATIONS: [Activation; 4] = [
    Activation::Sigmoid,
    Activation::Silu,
    Activation::Gelu,
    Activation::ExactGelu,
];

#[test]
fn every_map() {
    let Some(bench) = Bench::start() else { return };
    let maps = |maker: &mut Maker| {
        let others = [
            Map::Centre,
            Map::Norm(maker.norm(WIDTH)),
            Map::Norm(maker.norm(WIDTH / 3)),
            Map::Shift(maker.floats(WIDTH)),
            Map::Sharpen {
                growth: 0.3,
                period: 4,
            },
        ];
        Vec::from_iter(others.into_iter().chain(ACTIVATIONS.map(Map::Activate)))
    };
    for index in 0..maps(&mut Maker::new(true)).len() {
        // The second would overflow an exponential.
        for scale in [3.0, 500.0] {
            let mut pair = bench.pair(|maker| {
                let (mut builder, x) = maker.start(WIDTH);
                builder.map(x, Map::Scale(scale));
                keep_all_tokens(&mut builder, x);
                builder.map(x, maps(maker).swap_remove(index));
                builder.finish(x.into(), 0).unwrap()
            });
            pair.check(&PASSES[1..], &format!("map {index} at {scale}"));
        }
    }
}

#[test]
fn every_combination() {
    let Some(bench) = Bench::start() else { return };
    let gates = ACTIVATIONS.map(Combination::Gate);
    for combination in [Combination::Add, Combination::Multiply]
        .into_iter()
        .chain(gates)
    {
        let mut pair = bench.pair(|maker| {
            let (mut builder, x) = maker.start(2 * WIDTH);
            let [value, other] = parts(&mut builder, x, [WIDTH; 2]);
            keep_all_tokens(&mut builder, value);
            builder.combine(value, combination, other);
            builder.finish(value.into(), 0).unwrap()
        });
        pair.check(&PASSES[1..], &format!("{combination:?}"));
    }
}

#[test]
fn copies_from_values_that_the_cpu_looked_up() {
    let Some(bench) = Bench::start() else { return };
    let mut pair = bench.pair(|maker| {
        let (mut builder, x) = maker.start(WIDTH);
        let row = builder.look_up(maker.matrix(TensorType::F16, 100, 40), Index::Position);
        let out = builder.gather(3, [(x.columns(7, 150), 131), (row.columns(2, 0), 33)]);
        keep_all_tokens(&mut builder, out);
        builder.finish(out.into(), 0).unwrap()
    });
    pair.check(PASSES, "copies");
}
