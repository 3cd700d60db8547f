//! RoPE, the cache and attention.

use super::*;
use crate::cache::{Block, Shelf};
use crate::plan::CacheType::{F16, Q4_0, Q8_0};
use crate::plan::{Attend, Pairing, Rope, RopeScaling, Sight};

/// Long enough for several pieces, and for a window to drop pages.
const LONG: Passes = &[
    &[[0, 190, 20], [1, 10, 10]],
    &[[0, 150, 0]],
    &[[0, 1, 1]],
    &[[1, 1, 1], [0, 1, 1], [2, 1, 1]],
    &[[2, 7, 7], [0, 11, 11], [1, 70, 3]],
];

fn layer(heads: usize, key_len: usize, value_len: usize) -> KvLayer {
    KvLayer {
        retention: Retention::Full,
        heads,
        key_len,
        value_len,
        values_in_keys: false,
    }
}

fn plan(maker: &mut Maker, shape: KvLayer, group: usize, sight: Sight, cap: Option<f32>) -> Plan {
    let [keys, values] = [shape.key_len, shape.value_len].map(|len| shape.heads * len);
    let (mut builder, x) = maker.start((group + 1) * keys + values);
    let [queries, keys, values] = parts(&mut builder, x, [group * keys, keys, values]);
    // This also makes every key different.
    let rope = builder.add_rope(rope(shape.key_len / 2, Pairing::Halves));
    for value in [queries, keys] {
        builder.push(Op::Rope {
            value,
            rope,
            head_len: shape.key_len,
            start: 0,
        });
    }
    let layer = builder.add_kv_layer(shape);
    builder.push(Op::StoreKv {
        layer,
        keys,
        values,
    });
    let scale = 6.0 / (shape.key_len as f32).sqrt();
    let out = builder.attend(
        queries,
        Attend {
            layer,
            sight,
            scale,
            cap,
        },
    );
    builder.finish(out.into(), 0).unwrap()
}

fn causal(maker: &mut Maker, shape: KvLayer, group: usize) -> Plan {
    plan(maker, shape, group, Sight::Causal, None)
}

pub fn sample(maker: &mut Maker) -> Plan {
    causal(maker, layer(3, 16, 16), 2)
}

#[test]
fn a_cache_past_the_buffer_limit_is_split_by_heads() {
    let shrink = |state: &mut driver::State| {
        state.alter = Some(|properties| properties.limits.max_storage_buffer_range = 4 << 20);
    };
    let Some(mut bench) = Bench::start_with(shrink) else {
        return;
    };
    // A head then takes 1.5 MiB.
    bench.limits.context_len = 24 << 10;
    let mut pair = bench
        .pair(|maker| causal(maker, layer(5, 16, 16), 3))
        .within(0.003);
    pair.check(LONG, "three parts");
    assert_eq!(pair.gpu.backend.block_bytes(Shelf::Pages(0)), 64 * 5 * 64);
}

fn rope(pairs: usize, pairing: Pairing) -> Rope {
    Rope {
        pairs,
        pairing,
        base: 100.0,
        scaling: RopeScaling::None,
        factor: 1.0,
        original_len: 64,
        fast_turns: 32.0,
        slow_turns: 1.0,
        whole_pairs: true,
        gain: 1.1,
        sharpening: [0.0; 2],
        divisors: None,
        long_divisors: None,
    }
}

/// A key that differs in its last bit may round to the next f16.
const F16_TOLERANCE: f32 = 1e-3;

#[test]
fn rope_turns_part_of_each_head() {
    let Some(bench) = Bench::start() else { return };
    let mut pair = bench.pair(|maker| {
        let (mut builder, x) = maker.start(7 * 30);
        for (pairs, pairing, start) in [(11, Pairing::Neighbours, 3), (4, Pairing::Halves, 20)] {
            let rope = builder.add_rope(rope(pairs, pairing));
            builder.push(Op::Rope {
                value: x,
                rope,
                head_len: 30,
                start,
            });
            // The second then sees only the tokens that were kept.
            if start == 3 {
                keep_all_tokens(&mut builder, x);
            }
        }
        builder.finish(x.into(), 0).unwrap()
    });
    pair.check(PASSES, "rope");
}

#[test]
fn heads_of_many_shapes() {
    let Some(bench) = Bench::start() else { return };
    let latent = KvLayer {
        values_in_keys: true,
        ..layer(1, 576, 512)
    };
    for (shape, group) in [
        (layer(2, 64, 64), 3),
        (layer(3, 21, 43), 1),
        (layer(1, 16, 8), 16),
        (latent, 2),
    ] {
        let mut pair = bench
            .pair(|maker| causal(maker, shape, group))
            .within(F16_TOLERANCE);
        pair.check(LONG, &format!("{shape:?}"));
    }
}

#[test]
fn a_window_and_a_cap() {
    let Some(bench) = Bench::start() else { return };
    let shape = KvLayer {
        retention: Retention::Window(70),
        ..layer(2, 32, 32)
    };
    let pair = bench.pair(|maker| plan(maker, shape, 2, Sight::Causal, Some(2.0)));
    pair.within(F16_TOLERANCE).check(LONG, "a window");
}

#[test]
fn both_directions_in_shared_pages() {
    let Some(bench) = Bench::start() else { return };
    for reach in [5, 1 << 30] {
        let pair = bench.pair(|maker| plan(maker, layer(2, 32, 32), 2, Sight::Around(reach), None));
        let (mut pair, lens) = (pair.within(F16_TOLERANCE), [7, 19, 140, 3]);
        for (sequence, len) in lens.into_iter().enumerate() {
            pair.cpu.cache.set_final_len(sequence, len);
            pair.gpu.cache.set_final_len(sequence, len);
        }
        let runs = [0, 1, 2, 3].map(|sequence| [sequence, lens[sequence], lens[sequence]]);
        pair.check(&[&runs], &format!("a reach of {reach}"));
        assert!(pair.gpu.cache.offset(1) > 0);
    }
}

/// The backends round differently, so each is measured against an f16 cache.
#[test]
fn quantized_caches_lose_no_more_than_the_cpus() {
    let Some(mut bench) = Bench::start() else {
        return;
    };
    let latent = KvLayer {
        values_in_keys: true,
        ..layer(1, 320, 256)
    };
    for (types, shape) in [
        ([Q8_0, Q4_0], layer(2, 80, 128)),
        ([Q4_0, Q8_0], layer(2, 128, 80)),
        ([Q8_0, Q8_0], layer(1, 64, 64)),
        ([Q4_0, F16], latent),
    ] {
        let mut exact = bench.recipe(causal(&mut Maker::new(true), shape, 2));
        (exact.limits.key_type, exact.limits.value_type) = (F16, F16);
        let mut exact = Trial::new(exact.cpu(exact.plan.ops.len()).unwrap(), &exact).unwrap();
        [bench.limits.key_type, bench.limits.value_type] = types;
        let Pair {
            mut cpu, mut gpu, ..
        } = bench.pair(|maker| causal(maker, shape, 2));
        let mut all = [const { Vec::new() }; 3];
        for runs in LONG {
            all[0].extend(exact.pass(runs, Output::State).unwrap());
            all[1].extend(cpu.pass(runs, Output::State).unwrap());
            all[2].extend(gpu.pass(runs, Output::State).unwrap());
        }
        let [on_cpu, on_gpu] = [1, 2].map(|index| worst_error(&all[index], &all[0], all[0].len()));
        assert!(
            on_gpu > 0.3 * on_cpu && on_gpu < 1.1 * on_cpu,
            "{types:?}: {on_gpu} against {on_cpu}"
        );
    }
}

#[test]
fn a_saved_page_has_only_its_own_slots() {
    let Some(mut bench) = Bench::start() else {
        return;
    };
    for types in [[F16, Q4_0], [Q8_0, F16]] {
        [bench.limits.key_type, bench.limits.value_type] = types;
        let saved = |len, slots| {
            let mut trial = bench.pair(|maker| causal(maker, layer(2, 96, 40), 1)).gpu;
            trial.pass(&[[0, len, 0]], Output::State).unwrap();
            let item = trial.cache.table(0, 0).get(0).unwrap();
            let (block, mut bytes) = (
                Block {
                    shelf: Shelf::Pages(0),
                    item,
                    slots,
                },
                Vec::new(),
            );
            let mut sink = |piece: &[u8]| {
                bytes.extend_from_slice(piece);
                Ok(())
            };
            trial.backend.save_block(block, &mut sink).unwrap();
            assert_eq!(bytes.len(), trial.backend.block_bytes(block.shelf));
            bytes
        };
        assert!(saved(21, 21) == saved(60, 21), "{types:?}");
        assert!(saved(21, 21) != saved(60, 22), "{types:?}");
    }
}
