//! What the commands should print, worked out the slow way, one token at a time.

use quipu::{Context, ContextOptions, EncodeOptions, LoadOptions, Model, Source, Token};

pub struct Oracle {
    model: Model,
    pub options: ContextOptions,
}

impl Oracle {
    pub fn new(source: Source) -> Self {
        Self {
            model: Model::load(source, LoadOptions::default()).unwrap(),
            options: ContextOptions::default(),
        }
    }

    pub fn encode(&self, text: &str) -> Vec<Token> {
        let options = EncodeOptions::PLAIN
            .adding_special(true)
            .parsing_special(true);
        let tokenizer = self.model.tokenizer().unwrap();
        tokenizer.encode(text, options).unwrap()
    }

    /// The logits after each token.
    pub fn logits(&self, tokens: &[Token]) -> Vec<Vec<f32>> {
        let mut context = Context::new(&self.model, &self.options).unwrap();
        let step = |&token: &Token| {
            context.decode(&[token]).unwrap();
            context.last_logits().unwrap().to_vec()
        };
        tokens.iter().map(step).collect()
    }

    /// The likeliest continuation of `text`, of at most `limit` tokens.
    pub fn complete(&self, text: &str, limit: usize) -> String {
        let tokenizer = self.model.tokenizer().unwrap();
        let mut context = Context::new(&self.model, &self.options).unwrap();
        context.decode(&self.encode(text)).unwrap();
        let mut reply = Vec::new();
        while reply.len() < limit {
            let token = likeliest(context.last_logits().unwrap());
            if tokenizer.ends_generation(token) {
                break;
            }
            reply.push(token);
            context.decode(&[token]).unwrap();
        }
        tokenizer.decode(&reply, false).unwrap()
    }
}

pub fn likeliest(logits: &[f32]) -> Token {
    let best = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
    best.unwrap() as Token
}

pub fn log_probability(logits: &[f32], token: Token) -> f64 {
    let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
    f64::from(logits[token as usize]) - total.ln()
}

/// The value and the error in the last line that `perplexity` prints.
pub fn final_estimate(output: &str) -> (f64, f64) {
    let line = output.lines().last().unwrap();
    let figures = line.strip_prefix("Final estimate: PPL = ").unwrap();
    let (value, error) = figures.split_once(" +/- ").unwrap();
    (value.parse().unwrap(), error.parse().unwrap())
}
