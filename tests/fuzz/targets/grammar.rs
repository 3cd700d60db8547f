//! GBNF: compiled, and then followed for some tokens.

use std::sync::LazyLock;

use fastrand::Rng;
use quipu::{Constraint, Grammar, Result, Sampler, SamplerOptions, Tokenizer};

use super::{Target, TinyModel, is_accepted, texts};

pub const TARGET: Target = Target {
    name: "grammar",
    seeds: || texts(&SEEDS),
    run: |input| is_accepted(run(&String::from_utf8_lossy(input))),
};

const SEEDS: [&str; 5] = [
    include_str!("../../sampling/recipe.gbnf"),
    r#"root ::= ("a" | [^b-dé\n] | .){2,5} "\x41\u00e9\U0001F4DD\t"? # a comment"#,
    "root ::= item+\nitem ::= \"(\" root* \")\" | [0-9]{1,} |\n  \"-\" item\n",
    "root ::= root \"+\" term | term\r\nterm ::= (\n [a-z]{3}\n | \"\" )\n",
    "root ::= <|im_start|> !<[270]>* <[270]> [-+\\]]",
];

static TOKENIZER: LazyLock<Tokenizer> =
    LazyLock::new(|| Tokenizer::new(&TinyModel::default().metadata()).unwrap());

fn run(source: &str) -> Result<()> {
    let constraint = Constraint::new(&TOKENIZER, &Grammar::Gbnf(source.into()))?;
    let mut sampler = Sampler::new(&SamplerOptions::greedy())?.with_tokenizer(&TOKENIZER)?;
    sampler.constrain(Some(&constraint))?;
    let mut rng = Rng::with_seed(1);
    for _ in 0..12 {
        let logits = Vec::from_iter((0..TOKENIZER.len()).map(|_| rng.f32()));
        if TOKENIZER.ends_generation(sampler.sample(&logits)?) {
            assert!(sampler.is_complete());
            break;
        }
    }
    Ok(())
}
