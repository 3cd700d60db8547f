//! The convolution and the delta rule.

use super::*;
use crate::plan::{Activation, Convolution, DeltaRule};

#[test]
fn convolutions() {
    let Some(bench) = Bench::start() else { return };
    for (taps, activation) in [(4, Some(Activation::Silu)), (3, None), (1, None)] {
        let mut pair = bench.pair(|maker| {
            let (mut builder, value) = maker.start(75);
            let convolution = Convolution {
                state: builder.add_state((taps - 1) * value.width),
                channels: value.width,
                taps: maker.floats(taps * value.width),
                activation,
            };
            builder.push(Op::Convolve { value, convolution });
            builder.finish(value.into(), 0).unwrap()
        });
        pair.check(PASSES, &format!("{taps} taps"));
    }
}

fn delta_rule(maker: &mut Maker, key_len: usize, value_len: usize) -> Plan {
    let mut rule = DeltaRule {
        state: 0,
        key_heads: 2,
        value_heads: 4,
        key_len,
        value_len,
        decay_rates: vec![-0.02, -1.0, -30.0, -8.0],
        decay_biases: vec![0.5, -1.0, -6.0, 25.0],
        epsilon: 0.1,
    };
    let widths = [4 * key_len + 4 * value_len, 4, 4];
    let (mut builder, x) = maker.start(widths.iter().sum());
    let [input, alphas, betas] = parts(&mut builder, x, widths);
    rule.state = builder.add_state(rule.state_len());
    let out = builder.value(4 * value_len);
    builder.push(Op::DeltaRule {
        input,
        alphas,
        betas,
        rule,
        out,
    });
    builder.finish(out.into(), 0).unwrap()
}

pub fn sample(maker: &mut Maker) -> Plan {
    delta_rule(maker, 13, 37)
}

#[test]
fn delta_rules() {
    let Some(bench) = Bench::start() else { return };
    for (key_len, value_len) in [(128, 32), (13, 37)] {
        let mut pair = bench.pair(|maker| delta_rule(maker, key_len, value_len));
        pair.check(PASSES, &format!("{key_len} by {value_len}"));
    }
}
