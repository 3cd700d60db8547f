//! Published models, which the command downloads and converts.

use quipu::{
    Adapter, EmbedOptions, Embedder, EmbedderOptions, LoadOptions, Model, Source, TensorType,
};

use crate::accuracy::LIMIT;
use crate::adapters::check_switching;
use crate::corruption::{Specimen, corrupt};
use crate::fixture::{Fixture, Loaded, logits};
use crate::models::{REAL_REPO, converted, quantized_model, real_model};
use crate::same_bits::digest;

#[test]
fn all_minilm_matches_transformers_alone_and_batched() {
    let fixture = Fixture::read("all-minilm");
    let texts: Vec<_> = fixture.texts.iter().map(String::as_str).collect();
    for ty in [TensorType::F32, TensorType::F16] {
        let bytes = converted(&[fixture.base.as_ref().unwrap().as_ref()], ty);
        let model =
            Model::load(Source::Memory(vec![bytes.into()]), LoadOptions::default()).unwrap();
        let mut embedder = Embedder::new(&model, &EmbedderOptions::default()).unwrap();
        let mut embed = |texts: &[&str]| embedder.embed(texts, &EmbedOptions::default()).unwrap();
        let batched = embed(&texts);
        let alone: Vec<_> = texts.chunks(1).flat_map(embed).collect();
        assert_eq!(digest(&alone), digest(&batched));

        // Between vectors of length 1.
        let cosine = 1.0 - fixture.worst_error(&batched).powi(2) / 2.0;
        println!("{ty}: cosine {cosine}");
        assert!(cosine >= 0.9995);
    }
}

#[test]
fn an_adapter_on_smollm2_matches_peft() {
    let fixture = Fixture::read("lora-smollm2");
    assert_eq!(fixture.base.as_deref(), Some(REAL_REPO));
    let folder = fixture.folder();
    let adapter = folder.path().join("adapter0");
    let arguments = [adapter.as_os_str(), "--base".as_ref(), REAL_REPO.as_ref()];
    let adapter = Source::Memory(vec![converted(&arguments, TensorType::F32).into()]);
    let model = Model::load(Source::Path(real_model()), LoadOptions::default()).unwrap();
    let adapters = vec![(Adapter::load(&model, adapter).unwrap(), 1.0)];
    let mut loaded = Loaded { model, adapters };

    let tokens = &fixture.tokens[0];
    let error = |loaded: &Loaded| {
        fixture.worst_error(&logits(&mut loaded.context(Default::default()), tokens))
    };
    let adapted = error(&loaded);
    check_switching(&loaded, &tokens[..20]);
    loaded.adapters.clear();
    let base = error(&loaded);
    println!("off by {adapted} with the adapter, and by {base} without");
    assert!(adapted < LIMIT && base > 20.0 * LIMIT);
}

#[test]
fn a_corrupted_published_model_gives_an_error_or_runs() {
    let minilm = Fixture::read("all-minilm").base.unwrap();
    let mut specimens = vec![Specimen::new(
        &minilm,
        converted(&[minilm.as_ref()], TensorType::F16),
    )];
    let smollm2 = quantized_model("Q4_K_M").unwrap_or_else(real_model);
    specimens.push(Specimen::new(REAL_REPO, std::fs::read(smollm2).unwrap()));
    let count = std::env::var("QUIPU_TEST_CORRUPTIONS").map_or(100, |count| count.parse().unwrap());
    corrupt(&mut specimens, count);
}
