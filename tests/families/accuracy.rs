//! Tiny models and adapters, once converted, give what transformers and peft gave.

use quipu::{ContextOptions, EmbedOptions, Embedder, EmbedderOptions, EncodeOptions, TensorType};

use crate::fixture::{Fixture, Loaded, logits};

/// The fixtures are made so that any missing feature costs 3% or more.
pub const LIMIT: f32 = 0.01;

fn outputs(fixture: &Fixture, loaded: &Loaded) -> Vec<f32> {
    if !fixture.embeds {
        let mut context = loaded.context(ContextOptions::default());
        return logits(&mut context, &fixture.tokens[0]);
    }
    let mut embedder = Embedder::new(&loaded.model, &EmbedderOptions::default()).unwrap();
    let texts: Vec<_> = fixture.texts.iter().map(String::as_str).collect();
    embedder.embed(&texts, &EmbedOptions::default()).unwrap()
}

/// Names every fixture that fails, and not only the first.
fn check(ty: TensorType, measure: fn(&Fixture, &[f32]) -> f32, limit: f32) {
    let mut faults = Vec::new();
    for fixture in Fixture::tiny(|_| true) {
        let loaded = fixture.load(ty);
        match loaded.map(|loaded| measure(&fixture, &outputs(&fixture, &loaded))) {
            Ok(error) if error < limit => println!("{} {ty}: {:.3}%", fixture.name, error * 100.0),
            Ok(error) => faults.push(format!("{}: off by {:.1}%", fixture.name, error * 100.0)),
            Err(error) => faults.push(format!("{}: {error}", fixture.name)),
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn every_output_matches_in_f32() {
    check(TensorType::F32, Fixture::worst_error, LIMIT);
}

/// Rounding to 8 bits sends a few tokens to other experts, so only the typical error is small.
#[test]
fn outputs_stay_near_in_q8_0() {
    check(TensorType::Q8_0, Fixture::median_error, 0.08);
}

#[test]
fn converted_vocabularies_give_the_same_tokens() {
    let options = EncodeOptions::PLAIN.adding_special(true);
    for fixture in Fixture::tiny(|fixture| fixture.base.is_none()) {
        let model = fixture.load(TensorType::F32).unwrap().model;
        for (text, tokens) in fixture.texts.iter().zip(&fixture.tokens) {
            let found = model.tokenizer().unwrap().encode(text, options).unwrap();
            assert_eq!(found, *tokens, "{}", fixture.name);
        }
    }
}
