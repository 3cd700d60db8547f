//! Adapters belong to a context, and leave no trace on the model.

use quipu::{ContextOptions, TensorType, Token};

use crate::fixture::{Fixture, Loaded, logits};
use crate::same_bits::digest;

/// Switches one context between the adapters, scale 0 and none, beside a context that has none.
pub fn check_switching(loaded: &Loaded, tokens: &[Token]) {
    let bare = Loaded {
        model: loaded.model.clone(),
        adapters: Vec::new(),
    };
    let mut context = loaded.context(ContextOptions::default());
    let adapted = digest(&logits(&mut context, tokens));
    let base = digest(&logits(&mut bare.context(Default::default()), tokens));
    assert_ne!(adapted, base);

    let scaled = |by: f32| loaded.adapters.iter().map(move |(a, s)| (a, s * by));
    for (adapters, expected) in [
        (scaled(0.0).collect(), &base),
        (scaled(1.0).collect(), &adapted),
        (Vec::new(), &base),
    ] {
        context.clear();
        context.set_adapters(&adapters).unwrap();
        assert_eq!(digest(&logits(&mut context, tokens)), *expected);
    }
}

#[test]
fn scale_zero_and_no_adapter_give_the_base_models_bits() {
    for fixture in Fixture::tiny(|fixture| !fixture.adapters.is_empty()) {
        println!("{}", fixture.name);
        for ty in [TensorType::F32, TensorType::Q8_0] {
            check_switching(&fixture.load(ty).unwrap(), &fixture.tokens[0][..20]);
        }
    }
}
