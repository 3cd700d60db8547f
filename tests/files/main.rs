//! Reading, writing and converting model files.

#[path = "../common/mod.rs"]
mod common;

use common::TinyModel;
use quipu::{Gguf, LoadOptions};

#[test]
fn a_written_model_reads_back() {
    let model = TinyModel::default();
    let file = Gguf::open(model.source(), LoadOptions::default()).unwrap();
    assert_eq!(file.metadata(), &model.metadata());
    assert_eq!(file.tensors(), model.tensors());
}
