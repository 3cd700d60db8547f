//! The entry points that libFuzzer calls. `scripts/fuzz` links it in, with the C of the target `calls`.
#![no_main]
#![allow(unsafe_code)]

mod mutation;
mod targets;

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;
use std::{env, fs, slice};

use fastrand::Rng;
use quipu::TensorType;
use targets::{Fixture, TARGETS, Target, TinyModel, options};

unsafe extern "C" {
    fn make_calls(script: *const u8, len: usize) -> usize;
    fn LLVMFuzzerMutate(data: *mut u8, len: usize, capacity: usize) -> usize;
}

static CALLS: Target = Target {
    name: "calls",
    seeds: || {
        let tiny = TinyModel::default();
        tiny.write("model.gguf");
        TinyModel::embedding().write("embedding.gguf");
        fs::write("a.gguf", tiny.adapter(1)).unwrap();
        for family in ["gemma3", "qwen35"] {
            let file = Fixture::read(family).converted(TensorType::Q8_0);
            fs::write(format!("{family}.gguf"), file).unwrap();
        }
        let mut rng = Rng::with_seed(1);
        Vec::from_iter((0..32).map(|_| Vec::from_iter((0..128).map(|_| rng.u8(..)))))
    },
    // SAFETY: The pointer and the length are a slice's.
    run: |script| unsafe { make_calls(script.as_ptr(), script.len()) } > 0,
};

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("QUIPU_FUZZ_TARGET").unwrap();
    let found = TARGETS
        .iter()
        .chain([&CALLS])
        .find(|target| target.name == name);
    found.unwrap_or_else(|| panic!("there is no target named {name}"))
});

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| (CHOSEN.seeds)());

/// Adds the seeds to the folder `corpus`.
#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerInitialize(_count: *mut c_int, _arguments: *mut c_void) -> c_int {
    fs::create_dir_all("corpus").unwrap();
    for (index, seed) in SEEDS.iter().enumerate() {
        fs::write(format!("corpus/seed-{index}"), seed).unwrap();
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, len: usize) -> c_int {
    // SAFETY: libFuzzer lends `len` bytes, and never through a null pointer.
    CHOSEN.check(unsafe { slice::from_raw_parts(data, len) });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerCustomMutator(
    data: *mut u8,
    len: usize,
    capacity: usize,
    seed: u32,
) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    // SAFETY: libFuzzer lends a buffer that has room for `capacity`, and starts with the input.
    unsafe {
        let (input, donor) = (
            slice::from_raw_parts(data, len),
            rng.choice(SEEDS.iter()).unwrap(),
        );
        match rng
            .bool()
            .then(|| mutation::change_json(input, donor, &mut rng))
        {
            Some(Some(changed)) if changed.len() <= capacity => {
                data.copy_from_nonoverlapping(changed.as_ptr(), changed.len());
                changed.len()
            }
            _ => LLVMFuzzerMutate(data, len, capacity),
        }
    }
}
