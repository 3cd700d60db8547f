//! What the backend asks of a driver.

use super::*;
use crate::plan::Map;
use crate::vulkan::{DEVICE_FUNCTIONS, GLOBAL_FUNCTIONS, INSTANCE_FUNCTIONS};

fn two_maps(maker: &mut Maker) -> Plan {
    let (mut builder, x) = maker.start(20);
    builder.map(x, Map::Scale(2.0));
    builder.map(x, Map::Centre);
    keep_all_tokens(&mut builder, x);
    builder.finish(x.into(), 0).unwrap()
}

fn checked_functions() -> impl Iterator<Item = &'static std::ffi::CStr> {
    [GLOBAL_FUNCTIONS, INSTANCE_FUNCTIONS, DEVICE_FUNCTIONS]
        .into_iter()
        .flatten()
        .copied()
}

/// Calling any other would abort.
#[test]
fn only_the_functions_that_are_checked_are_called() {
    let hide_the_rest = |state: &mut driver::State| {
        state.hides = Some(Box::new(|name| {
            !checked_functions().any(|checked| checked == name)
        }));
    };
    let Some(bench) = Bench::start_with(hide_the_rest) else {
        return;
    };
    bench.device.keep_pipelines(&[]);
    let mut pair = bench.pair(|maker| Plan {
        state_lens: vec![0],
        ..two_maps(maker)
    });
    pair.check(PASSES, "with few functions");
    assert!(bench.device.kept_pipelines().is_some());
}

#[test]
fn any_missing_function_is_named() {
    let Some(watch) = Watch::start() else { return };
    for missing in checked_functions() {
        driver::with(|state| state.hides = Some(Box::new(move |name| name == missing)));
        let opened = instance()
            .and_then(|instance| Device::open(&instance, watch.device, Default::default()));
        let message = opened.err().unwrap().to_string();
        assert!(message.contains(missing.to_str().unwrap()), "{message}");
    }
}

/// Without this, silence from validation would prove nothing.
#[test]
fn validation_notices_a_missing_barrier() {
    let Some(bench) = Bench::start() else { return };
    let mut trial = bench.pair(two_maps).gpu;
    // They come before the copies and before each dispatch, so this one follows the maps.
    driver::with(|state| state.missing_barrier = Some(state.barriers + 3));
    trial.pass(&[[0, 1, 1]], Output::State).unwrap();
    let complaints = bench.watch.take_complaints();
    assert!(
        complaints
            .iter()
            .any(|complaint| complaint.contains("READ_AFTER_WRITE")),
        "{complaints:?}"
    );
}

#[test]
fn where_submissions_are_cut_changes_no_bit() {
    let products = |maker: &mut Maker| {
        super::products::feed_forward(maker, [TensorType::Q8_0; 3], [96, 160], true)
    };
    Bench::with_each_tiles(|bench| same_when_cut(bench, &products, 5_000));
    let Some(bench) = Bench::start() else { return };
    same_when_cut(&bench, &super::attention::sample, 100);
    same_when_cut(&bench, &super::recurrent::sample, 100);
}

fn same_when_cut(bench: &Bench, build: &dyn Fn(&mut Maker) -> Plan, allowance: u64) {
    let [whole, cut] = [u64::MAX, allowance].map(|allowance| {
        let mut trial = bench.pair(build).gpu;
        trial.backend.gpus[0].fix_allowance(allowance);
        [20, 3, 1].map(|len| {
            bench.watch.reset();
            let out = trial.pass(&[[0, len, len]], Output::State).unwrap();
            (out, driver::with(|state| state.submissions))
        })
    });
    for (whole, cut) in whole.iter().zip(&cut) {
        assert!(whole.0 == cut.0 && whole.1 == 1 && cut.1 > 1);
    }
}

#[test]
fn the_pieces_of_a_pass_are_replayed() {
    let Some(bench) = Bench::start() else { return };
    let mut pair = bench
        .pair(|maker| super::products::feed_forward(maker, [TensorType::F16; 3], [37, 70], true));
    // Enough for any one of the three products, whose 20 tokens count as a whole tile.
    pair.gpu.backend.gpus[0].fix_allowance(64 * 37 * 70);
    for recordings in [3, 0] {
        pair.cpu.cache.clear(0);
        pair.gpu.cache.clear(0);
        bench.watch.reset();
        pair.check(&[&[[0, 20, 20]]], "in several submissions");
        let counts = driver::with(|state| (state.submissions, state.recordings));
        assert_eq!(counts, (3, recordings));
    }
}
