//! Cuts a text into chunks as `llama-imatrix` does, and runs the model on them.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use quipu::tools::{Calibration, Importance};
use quipu::{EncodeOptions, GpuLayers, Model, Token, log_probabilities};

use super::{Args, Destination};
use crate::console;
use crate::input::file_name;
use crate::perplexity::corpus::MIN_CHUNK_LEN;
use crate::perplexity::final_estimate;
use crate::perplexity::statistics::Moments;

/// Measures `text`, adds what was measured `earlier` in `in_files`, and writes the result.
pub fn run(
    args: &Args,
    text: &str,
    earlier: Option<&Importance>,
    in_files: Vec<PathBuf>,
) -> Result<Importance> {
    let (path, mut inputs) = (args.model.path()?, in_files);
    let adapters = args.load.adapters.files()?;
    inputs.extend(adapters.into_iter().map(|(path, _)| path));
    inputs.extend(args.text.files().chain([&*path]).map(PathBuf::from));
    let destination = Destination::new(args, inputs)?;

    let model = args.load.load(&path)?;
    let chunk_len = chunk_len(args, &model);
    let scores = !args.no_ppl && model.can_generate();
    ensure!(
        !scores || chunk_len >= MIN_CHUNK_LEN,
        "-c must be {MIN_CHUNK_LEN} or more, unless --no-ppl is given"
    );
    let tokens = chunked_tokens(args, &model, text, chunk_len)?;
    crate::weights::check_finite(&path)?;
    let mut calibration = prepare(args, &model, chunk_len)?;
    if let Some(earlier) = earlier {
        calibration.check_continues(earlier).context("--in-file")?;
    }
    let dataset = args.text.files().last().map_or("prompt".into(), file_name);
    let total = |calibration: &Calibration| {
        let measured = calibration.importance(&dataset)?;
        match earlier.cloned() {
            Some(mut sum) => sum.add(&measured).map(|()| sum),
            None => Ok(measured),
        }
    };

    // Chunks are numbered on from the earlier ones, so that a resumed run keeps its rhythm.
    let before = earlier.map_or(0, Importance::chunk_count) as usize;
    let count = tokens.len() / chunk_len;
    let numbers = before + 1..=before + count;
    let is_copied = |number: &usize| number.is_multiple_of(args.save_frequency);
    for number in numbers.clone().filter(is_copied) {
        destination.check(&destination.copy_path(number))?;
    }
    let task = format!("measuring {count} chunks of {chunk_len} tokens");
    let bar = console::step_progress(&task, count as u64);
    let mut losses = Moments::default();
    for (number, chunk) in numbers.clone().zip(tokens.chunks(chunk_len)) {
        // As in `perplexity`, the first half of a chunk is only context.
        let outputs = if scores { chunk_len.div_ceil(2) } else { 0 };
        let mut targets = chunk.iter().skip(chunk_len / 2 + 1);
        calibration.add_chunk(chunk, outputs, |logits| {
            if let Some(&target) = targets.next() {
                let (odds, _) = log_probabilities(logits, target, &mut [])?;
                losses.add(-f64::from(odds.value));
            }
            Ok(())
        })?;
        if is_copied(&number) {
            total(&calibration)?.write(&destination.copy_path(number), destination.format)?;
        }
        if number.is_multiple_of(args.output_frequency) && number < *numbers.end() {
            total(&calibration)?.write(&destination.path, destination.format)?;
        }
        bar.inc(1);
    }
    bar.finish_and_clear();

    let importance = total(&calibration)?;
    destination.finish(&importance)?;
    if scores {
        console::print(&final_estimate(&losses))?;
    }
    Ok(importance)
}

fn chunk_len(args: &Args, model: &Model) -> usize {
    let usual = Importance::USUAL_CHUNK_LEN as usize;
    let default = match model.can_generate() {
        true => usual,
        // It may have no embedding for a later position.
        false => usual.min(model.trained_context_len()),
    };
    args.context.pass.context_len(model).unwrap_or(default)
}

/// The chunks to measure, one after another.
fn chunked_tokens(args: &Args, model: &Model, text: &str, chunk_len: usize) -> Result<Vec<Token>> {
    let tokenizer = model.tokenizer()?;
    let options = EncodeOptions::PLAIN
        .adding_special(true)
        .parsing_special(args.parse_special);
    let mut tokens = tokenizer.encode(text, options)?;
    let needed = (args.chunk as u128 + 1).max(2) * chunk_len as u128;
    let skipping = match args.chunk {
        0 => String::new(),
        chunks => format!(" with --chunk {chunks}"),
    };
    ensure!(
        tokens.len() as u128 >= needed,
        "the text has {} tokens but -c {chunk_len}{skipping} needs at least {needed}",
        tokens.len()
    );
    tokens.drain(..args.chunk * chunk_len);
    tokens.truncate(args.chunks.min(tokens.len() / chunk_len) * chunk_len);

    let start = tokenizer.bos().filter(|_| tokenizer.adds_bos());
    // An embedding model was trained on texts that are closed too.
    let end = (tokenizer.eos()).filter(|_| tokenizer.adds_eos() && !model.can_generate());
    for chunk in tokens.chunks_mut(chunk_len) {
        chunk[0] = start.unwrap_or(chunk[0]);
        chunk[chunk_len - 1] = end.unwrap_or(chunk[chunk_len - 1]);
    }
    Ok(tokens)
}

fn prepare(args: &Args, model: &Model, chunk_len: usize) -> Result<Calibration> {
    let no_draft = |_: &_| bail!("a draft model has no use here: leave -md out");
    let options = (args.context).options(model, &args.load, Some(chunk_len), no_draft)?;
    if matches!(options.gpu.layers, GpuLayers::Exactly(1..)) {
        log::warn!("-ngl has no effect: an importance matrix is measured on the CPU");
    }
    let mut calibration = Calibration::new(model, &options, args.process_output)?;
    (args.load.adapters).apply(model, |adapters| calibration.set_adapters(adapters))?;
    Ok(calibration)
}
