//! Matrix products: formats, shapes, norms, gates, heads and adapters.

use super::*;
use crate::plan::{Activation, Change, Changes};
use crate::quant::TensorType::*;
use crate::quant::dequantize;

fn linear(maker: &mut Maker, matrix: Matrix) -> Plan {
    let (mut builder, x) = maker.start(matrix.columns);
    let [out] = builder.linear(x.into(), [Affine { matrix, bias: None }]);
    builder.finish(out.into(), 0).unwrap()
}

#[test]
fn every_format_in_every_kernel() {
    Bench::with_each_tiles(|bench| {
        for &ty in TensorType::ALL.iter().filter(|ty| ty.is_supported()) {
            // Odd counts of blocks put rows at every alignment.
            let columns = if ty.block_len() == 256 {
                768
            } else {
                19 * ty.block_len().max(32)
            };
            let mut pair = bench.pair(|maker| {
                let matrix = maker.matrix(ty, 67, columns);
                linear(maker, matrix)
            });
            if bench.tiles == GpuTiles::Floats {
                pair.check(&[&[[0, 1, 1]], &[[0, 5, 5]]], ty.name());
            }
            let before = driver::with(|state| state.dispatches);
            pair.check(&[&[[0, 13, 13]]], ty.name());
            let is_rounded = match bench.tiles {
                GpuTiles::Floats => false,
                GpuTiles::IntegerDot => ty.block_len() > 1,
                GpuTiles::Matrix => !matches!(ty, F32 | BF16),
            };
            let dispatches = driver::with(|state| state.dispatches) - before;
            assert_eq!(dispatches, 1 + usize::from(is_rounded), "{ty}");
        }
    });
}

#[test]
fn subnormal_factors_are_not_taken_for_zero() {
    let Some(bench) = Bench::start() else { return };
    let mut pair = bench.pair(|maker| {
        let mut bytes = vec![0; 8 * Q8_0.block_bytes()];
        maker.rng.fill(&mut bytes);
        bytes
            .chunks_mut(Q8_0.block_bytes())
            .for_each(|block| block[1] &= 0x83);
        let mut weights = [0.0; 8 * 32];
        dequantize(Q8_0, &bytes, &mut weights).unwrap();
        assert!(weights.iter().all(|weight| weight.abs() < 128.0 / 16384.0));
        let matrix = maker.finish(Matrix::new(Q8_0, 8, 32, bytes.into()));
        linear(maker, matrix)
    });
    pair.check(&[&[[0, 1, 1]]], "subnormal factors");
}

/// A feed-forward block on the residual. Its matrices are the maker's first three.
pub fn feed_forward(
    maker: &mut Maker,
    types: [TensorType; 3],
    [width, hidden]: [usize; 2],
    has_bias: bool,
) -> Plan {
    let (mut builder, x) = maker.start(width);
    let weights = [0, 1].map(|index| maker.affine(types[index], [hidden, width], has_bias));
    let gated = builder.gated_linear(maker.normed(x), Activation::Silu, weights);
    builder.push(Op::AddLinear {
        input: gated.into(),
        weights: maker.affine(types[2], [width, hidden], has_bias),
        sum: x,
    });
    keep_all_tokens(&mut builder, x);
    builder.finish(x.into(), 0).unwrap()
}

/// Real models have activations in the thousands, and f16 ends at 65,504.
#[test]
fn inputs_of_any_size() {
    Bench::with_each_tiles(|bench| {
        for factor in [1e-12, 1e7] {
            let mut pair = bench.pair(|maker| {
                let (mut builder, x) = maker.start(64);
                builder.map(x, crate::plan::Map::Scale(factor));
                let [out] = builder.linear(x.into(), [maker.affine(Q8_0, [40, 64], false)]);
                builder.finish(out.into(), 0).unwrap()
            });
            pair.check(&[&[[0, 12, 12]]], &format!("inputs near {factor}"));
        }
    });
}

#[test]
fn gates_norms_biases_and_sums() {
    Bench::with_each_tiles(|bench| {
        for (types, sizes, has_bias) in [
            ([Q4_K, Q4_K, F16], [256, 75], false),
            ([Q8_0, Q4_0, Q5_1], [96, 160], true),
            ([F16; 3], [37, 3], false),
            ([F16; 3], [37, 70], true),
            ([F32, F16, F16], [37, 70], false),
        ] {
            let mut pair = bench.pair(|maker| feed_forward(maker, types, sizes, has_bias));
            pair.check(PASSES, &format!("{types:?} {sizes:?}"));
        }
    });
}

#[test]
fn rows_long_enough_for_the_widest_workgroup() {
    let Some(bench) = Bench::start() else { return };
    let mut pair = bench.pair(|maker| {
        let (mut builder, x) = maker.start(8192 + 32);
        let weights = maker.affine(Q8_0, [5, x.width], false);
        let [out] = builder.linear(maker.normed(x), [weights]);
        builder.finish(out.into(), 0).unwrap()
    });
    pair.check(&[&[[0, 1, 1]], &[[0, 3, 3]]], "long rows");
}

#[test]
fn a_matrix_past_the_buffer_limit_is_split() {
    let shrink = |state: &mut driver::State| {
        state.alter = Some(|properties| properties.limits.max_storage_buffer_range = 4 << 20);
    };
    let Some(mut bench) = Bench::start_with(shrink) else {
        return;
    };
    (bench.limits.batch_len, bench.limits.context_len) = (9, 64);
    let mut pair = bench.pair(|maker| feed_forward(maker, [F32; 3], [1024, 1100], true));
    let before = driver::with(|state| state.dispatches);
    pair.check(&[&[[0, 1, 1]]], "split matrices");
    // Gate and up have three parts each, and down two. Three more are not products.
    assert_eq!(
        driver::with(|state| state.dispatches) - before,
        3 + 3 + 2 + 3
    );
    pair.check(&[&[[0, 9, 9]]], "split matrices");
}

fn heads(maker: &mut Maker) -> Plan {
    let (mut builder, x) = maker.start(3 * 32);
    let heads = (0..3).map(|_| maker.matrix(Q8_0, 21, 32)).collect();
    let out = builder.head_linear(x, heads);
    builder.finish(out.into(), 0).unwrap()
}

/// Changes to the matrices of the given numbers, ranks and shapes.
pub fn lora(maker: &mut Maker, changes: &[(usize, usize, [usize; 2])]) -> Arc<Lora> {
    let change = |&(number, rank, [rows, columns]): &(usize, usize, [usize; 2])| {
        let (a, b) = (
            maker.matrix(F16, rank, columns),
            maker.matrix(F16, rows, rank),
        );
        (origin(number), Change { a, b, scale: 3.0 })
    };
    Arc::new(Lora {
        products: Changes::new(changes.iter().map(change).collect()).unwrap(),
        tables: Changes::new(Vec::new()).unwrap(),
    })
}

#[test]
fn heads_with_and_without_adapters() {
    Bench::with_each_tiles(|bench| {
        let mut pair = bench.pair(heads);
        pair.check(PASSES, "heads");
        // One head has no change, and the others' ranks differ.
        pair.adapt(|maker| vec![(lora(maker, &[(0, 4, [21, 32]), (2, 7, [21, 32])]), 1.0)]);
        pair.check(PASSES, "adapted heads");
    });
}

#[test]
fn adapters_come_and_go() {
    let Some(bench) = Bench::start() else { return };
    let mut pair = bench.pair(|maker| feed_forward(maker, [F16; 3], [37, 70], false));
    pair.check(&[&[[3, 1, 1]]], "before adapters");
    pair.adapt(|maker| {
        let first = lora(maker, &[(0, 4, [70, 37]), (2, 5, [37, 70])]);
        let second = lora(maker, &[(0, 3, [70, 37]), (1, 20, [70, 37])]);
        vec![(first, 0.5), (second, -1.5)]
    });
    pair.check(PASSES, "two adapters");
    pair.adapt(|_| Vec::new());
    pair.check(&[&[[3, 1, 1]]], "after adapters");
}

#[test]
fn logits_come_back_in_shares_with_their_cap_and_adapter() {
    Bench::with_each_tiles(|bench| {
        let mut pair = bench.pair(|maker| {
            let (builder, x) = maker.start(64);
            Plan {
                head: Some(maker.affine(Q8_0, [150, 64], true)),
                logit_cap: Some(1.5),
                ..builder.finish(maker.normed(x), 0).unwrap()
            }
        });
        pair.check(&PASSES[..4], "logits");
        pair.adapt(|maker| vec![(lora(maker, &[(0, 4, [150, 64])]), 1.0)]);
        pair.check(&PASSES[..4], "adapted logits");
        pair.output = Output::State;
        pair.check(&PASSES[..4], "final states");
    });
}
