//! Models and contexts, through the Rust API.
#![cfg(feature = "tools")]

mod bad_input;
#[path = "../common/mod.rs"]
mod common;
mod embeddings;
mod llama;
mod naive;
mod state;

use common::TinyModel;
use quipu::{LoadOptions, Model};

fn load(tiny: &TinyModel) -> Model {
    Model::load(tiny.source(), LoadOptions::default()).unwrap()
}
