//! Schemas on a real model, at a temperature at which it writes nonsense if it may.

use quipu::{
    Constraint, Context, ContextOptions, EncodeOptions, Grammar, LoadOptions, Model, Source,
};

use crate::models::real_model;
use crate::replies::wild_sampler;
use crate::validator::{assert_valid, varied_schemas};

const MOST_TOKENS: usize = 64;

#[test]
fn every_finished_reply_of_the_real_model_is_valid() {
    let model = Model::load(Source::Path(real_model()), LoadOptions::default()).unwrap();
    let tokenizer = model.tokenizer().unwrap();
    let mut context = Context::new(&model, &ContextOptions::default()).unwrap();
    let chat = "<|im_start|>user\nGive an example in JSON.<|im_end|>\n<|im_start|>assistant\n";
    let markers = EncodeOptions::PLAIN.parsing_special(true);
    let prompt = tokenizer.encode(chat, markers).unwrap();
    context.decode(&prompt).unwrap();
    let first_logits = context.logits().to_vec();

    let (schemas, mut replies) = (varied_schemas(), Vec::new());
    assert_eq!(schemas.len(), 20);
    for schema in &schemas {
        let grammar = Grammar::JsonSchema(schema.to_string());
        let (constraint, before) = (Constraint::new(tokenizer, &grammar).unwrap(), replies.len());
        for seed in 0..10 {
            context.truncate(prompt.len());
            let mut sampler = wild_sampler(&constraint, seed);
            let mut tokens = vec![sampler.sample(&first_logits).unwrap()];
            while !sampler.must_end() && tokens.len() < MOST_TOKENS {
                context.decode(&tokens[tokens.len() - 1..]).unwrap();
                tokens.push(sampler.sample(context.logits()).unwrap());
            }
            if sampler.must_end() {
                replies.push((schema, tokenizer.decode(&tokens, false).unwrap()));
            }
        }
        assert!(replies.len() > before, "no reply finished for {schema}");
    }
    assert!(replies.len() >= 170, "only {} finished", replies.len());
    assert_valid(&replies);
}
