//! `quipu perplexity`, by `llama-perplexity`'s method, so that the figures can be compared.

use anyhow::{Result, ensure};
use quipu::{Context, EncodeOptions, Token};

use crate::console;
use crate::input::{LineEnds, TextArgs};
use crate::options::{ContextArgs, LoadArgs, ModelArgs, limit};

const DEFAULT_CHUNK_LEN: usize = 512;
/// The shortest chunk that scores two tokens, as the error estimate needs.
const MIN_CHUNK_LEN: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Score only the first N chunks of -c tokens; -1 is all
    #[arg(long, value_name = "N", default_value = "-1", value_parser = limit)]
    chunks: usize,
    #[command(flatten)]
    text: TextArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    context: ContextArgs,
    #[command(flatten)]
    load: LoadArgs,
}

pub fn execute(args: &Args) -> Result<()> {
    ensure!(args.chunks > 0, "--chunks must be 1 or more, or -1 for all");
    let text = args.text.require(LineEnds::Plain)?;
    let model = args.load.load(&args.model.path()?)?;
    let mut context = args
        .context
        .create(&model, &args.load, Some(DEFAULT_CHUNK_LEN))?;
    let chunk_len = context.capacity();
    ensure!(
        chunk_len >= MIN_CHUNK_LEN,
        "-c must be {MIN_CHUNK_LEN} or more"
    );

    let tokenizer = model.tokenizer()?;
    let options = EncodeOptions {
        add_special: true,
        parse_special: false,
    };
    let mut tokens = tokenizer.encode(&text, options)?;
    ensure!(
        tokens.len() / 2 >= chunk_len,
        "the text has {} tokens but -c {chunk_len} needs at least {}",
        tokens.len(),
        2 * chunk_len
    );
    let chunks = args.chunks.min(tokens.len() / chunk_len);
    console::note(format_args!(
        "scoring {chunks} chunks of {chunk_len} tokens"
    ));

    let mut losses = Losses::default();
    for (index, chunk) in tokens.chunks_exact_mut(chunk_len).take(chunks).enumerate() {
        if let Some(start) = tokenizer.bos().filter(|_| tokenizer.adds_bos()) {
            chunk[0] = start;
        }
        score(
            &mut context,
            chunk,
            args.context.pass.batch_len(),
            &mut losses,
        )?;
        console::print(&format!("[{}]{:.4},", index + 1, losses.perplexity()))?;
    }
    console::print("\n")?;
    let (perplexity, error) = (losses.perplexity(), losses.standard_error());
    ensure!(!perplexity.is_nan(), "the model's logits are not numbers");
    console::print(&format!(
        "Final estimate: PPL = {perplexity:.4} +/- {error:.5}\n"
    ))
}

/// Scores the predictions made in the second half of a chunk. The first half is only context.
fn score(
    context: &mut Context,
    chunk: &[Token],
    batch_len: usize,
    losses: &mut Losses,
) -> Result<()> {
    let vocab_size = context.model().vocab_size();
    let first_scored = chunk.len() / 2;
    context.clear();
    for batch in chunk[..chunk.len() - 1].chunks(batch_len) {
        let end = context.len() + batch.len();
        let outputs = end.saturating_sub(first_scored).min(batch.len());
        context.decode_with_outputs(batch, outputs)?;
        let targets = &chunk[end - outputs + 1..];
        for (logits, &target) in context.logits().chunks(vocab_size).zip(targets) {
            losses.add(-log_probability(logits, target));
        }
    }
    Ok(())
}

fn log_probability(logits: &[f32], token: Token) -> f64 {
    let max = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f64 = logits.iter().map(|x| f64::from((x - max).exp())).sum();
    f64::from(logits[token as usize] - max) - total.ln()
}

/// Running moments of the negative log-likelihood.
#[derive(Default)]
struct Losses {
    count: f64,
    sum: f64,
    sum_of_squares: f64,
}

impl Losses {
    fn add(&mut self, loss: f64) {
        self.count += 1.0;
        self.sum += loss;
        self.sum_of_squares += loss * loss;
    }

    fn perplexity(&self) -> f64 {
        (self.sum / self.count).exp()
    }

    /// The standard error of the mean loss, carried through the exponential.
    fn standard_error(&self) -> f64 {
        let variance = self.sum_of_squares / self.count - (self.sum / self.count).powi(2);
        self.perplexity() * (variance.max(0.0) / (self.count - 1.0)).sqrt()
    }
}
