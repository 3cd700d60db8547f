//! Mixtures of experts.

use super::products::lora;
use super::*;
use crate::plan::{Activation, Expert, Gating, Groups, Mixture, Mode, Routing};

const WIDTH: usize = 64;
const HIDDEN: usize = 32;

fn plan(maker: &mut Maker, experts: usize, routing: Routing, mode: Mode) -> Plan {
    let stacks = [[HIDDEN, WIDTH], [HIDDEN, WIDTH], [WIDTH, HIDDEN]].map(|[rows, columns]| {
        (
            maker.matrix(TensorType::Q8_0, experts * rows, columns),
            rows,
        )
    });
    let expert = |index: usize| {
        let [gate, up, down] = [0, 1, 2].map(|part| {
            let (stack, rows) = &stacks[part];
            Matrix {
                stored_scale: 1.0 + index as f32 / experts as f32,
                origin: Some(origin(3 * index + part)),
                ..stack.slice(index * rows..(index + 1) * rows)
            }
        });
        Expert { gate, up, down }
    };
    let (mut builder, all) = maker.start(2 * WIDTH + experts);
    let [x, out, scores] = parts(&mut builder, all, [WIDTH, WIDTH, experts]);
    builder.push(Op::Experts {
        input: maker.normed(x),
        scores,
        mixture: Mixture {
            experts: (0..experts).map(expert).collect(),
            activation: Activation::Gelu,
            routing,
        },
        mode,
        out,
    });
    keep_all_tokens(&mut builder, out);
    builder.finish(out.into(), 0).unwrap()
}

fn routing(used: usize, gating: Gating) -> Routing {
    Routing {
        used,
        gating,
        choice_biases: None,
        groups: None,
        normalise: true,
        scale: 1.0,
    }
}

#[test]
fn every_kind_of_routing() {
    Bench::with_each_tiles(|bench| {
        for gating in [Gating::Softmax, Gating::Sigmoid] {
            let pair = bench.pair(|maker| plan(maker, 5, routing(2, gating), Mode::Set));
            pair.twice_rounded().check(PASSES, &format!("{gating:?}"));
            let pair = bench.pair(|maker| {
                let routing = Routing {
                    choice_biases: Some(Vec::from_iter(
                        maker.floats(12).iter().map(|bias| bias / 8.0),
                    )),
                    groups: Some(Groups { count: 4, used: 2 }),
                    normalise: false,
                    scale: 2.5,
                    ..routing(4, gating)
                };
                plan(maker, 12, routing, Mode::Add)
            });
            pair.twice_rounded()
                .check(PASSES, &format!("{gating:?} in groups"));
        }
    });
}

#[test]
fn more_experts_than_a_workgroup_has_invocations() {
    let Some(bench) = Bench::start() else { return };
    let mut pair = bench.pair(|maker| plan(maker, 160, routing(6, Gating::Softmax), Mode::Set));
    pair.check(&[&[[0, 20, 20]], &[[0, 110, 110]]], "160 experts");
}

#[test]
fn adapted_experts() {
    Bench::with_each_tiles(|bench| {
        let mut pair = bench.pair(|maker| plan(maker, 3, routing(2, Gating::Softmax), Mode::Set));
        let (inward, outward) = ([HIDDEN, WIDTH], [WIDTH, HIDDEN]);
        let changes = [
            (0, 4, inward),
            (3, 4, inward),
            (4, 4, inward),
            (2, 4, outward),
            (8, 4, outward),
        ];
        pair.adapt(|maker| vec![(lora(maker, &changes), 0.7)]);
        pair.twice_rounded().check(PASSES, "adapted experts");
    });
}
