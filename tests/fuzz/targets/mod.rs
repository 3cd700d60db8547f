//! What each fuzzer does with an input. `docs/robustness.md` describes them.

#[path = "../../common/mod.rs"]
mod common;
#[path = "../../families/fixture.rs"]
mod fixture;
#[allow(dead_code)]
#[path = "../../../src/bin/quipu/options/values.rs"]
pub mod options;

mod grammar;
mod importance;
mod model;
mod modelfile;
mod reply;
mod request;
mod saved_state;

use std::panic;
use std::sync::{LazyLock, Mutex};

pub use common::TinyModel;
pub use fixture::Fixture;
use quipu::{Context, ContextOptions, Error, ErrorKind, LoadOptions, Model, Result, Source};

pub struct Target {
    pub name: &'static str,
    /// Inputs that are accepted, to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Tells whether the input was accepted, and panics at a fault.
    pub run: fn(&[u8]) -> bool,
}

pub static TARGETS: [Target; 7] = [
    model::TARGET,
    saved_state::TARGET,
    importance::TARGET,
    grammar::TARGET,
    reply::TARGET,
    modelfile::TARGET,
    request::TARGET,
];

impl Target {
    /// Runs an input. A panic is a fault even if the library catches it, on any thread.
    pub fn check(&self, input: &[u8]) -> bool {
        static PANIC: LazyLock<Mutex<Option<String>>> = LazyLock::new(|| {
            // A context makes the library set its own hook, which would hide panics from this one.
            context_for(&load(TinyModel::default().bytes()).unwrap()).unwrap();
            let inner = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                *PANIC.lock().unwrap() = Some(info.to_string());
                inner(info);
            }));
            Mutex::default()
        });
        LazyLock::force(&PANIC);
        let is_accepted = (self.run)(input);
        let caught = PANIC.lock().unwrap().take();
        assert_eq!(caught, None);
        is_accepted
    }
}

fn load(file: Vec<u8>) -> Result<Model> {
    Model::load(Source::Memory(vec![file.into()]), LoadOptions::default())
}

fn context_for(model: &Model) -> Result<Context> {
    let mut options = ContextOptions::default();
    (options.context_len, options.threads) = (Some(1024), 1);
    Context::new(model, &options)
}

fn is_accepted<T>(outcome: Result<T>) -> bool {
    let check = |error: &Error| assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    outcome.inspect_err(check).is_ok()
}

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|&seed| seed.into()).collect()
}
