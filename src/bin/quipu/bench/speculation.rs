//! `--speculation`: one reply with and without drafts.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use quipu::{
    ChatTemplate, Done, EncodeOptions, Engine, Message, Model, Request, Sampler, SamplerOptions,
    Token,
};

use super::report::{Report, Row};
use super::{Bench, Test, list, measurement, requests};
use crate::console;
use crate::input::{self, LineEnds};
use crate::options::DraftArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Speculation")]
pub struct SpeculationArgs {
    /// Time a reply of up to -n tokens to the message in this file, with and without drafts
    #[arg(long, value_name = "FILE", group = "scenario")]
    #[arg(conflicts_with_all = ["n_prompt", "n_depth"])]
    pub speculation: Vec<PathBuf>,
    /// Continue the file's text, without a chat template
    #[arg(long, requires = "speculation")]
    raw: bool,
    /// Sample at this temperature, with a fixed seed [default: 0]
    #[arg(long, value_name = "X", requires = "speculation")]
    temp: Option<f32>,
    #[command(flatten)]
    pub draft: DraftArgs,
}

struct Run {
    tokens: Vec<Token>,
    done: Done,
    /// With the prompt.
    whole_time: Duration,
}

/// A run without drafts, and one with them.
type Round = [Run; 2];

pub(super) fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let (args, own) = (bench.args, &bench.args.drafts);
    let reply_lens = list::merge(&args.n_gen, Test::DEFAULT.generate);
    ensure!(
        reply_lens.iter().all(|&len| len > 1),
        "--speculation needs -n 2 or more"
    );
    let longest = reply_lens.iter().copied().max().unwrap_or(0);
    for path in &own.speculation {
        let prompt = own.prompt(bench.model, path)?;
        for &setup in bench.setups {
            let mut options = setup.options(prompt.len() + longest, args)?;
            own.draft.apply(&mut options, |path| args.load.load(path))?;
            ensure!(
                options.draft.is_some() || options.ngram_drafts,
                "--speculation needs drafts: give -md FILE or --ngram-drafts"
            );
            let (context, subject) = bench.context(setup, &options)?;
            let engine = context.engine();
            if !args.no_warmup {
                engine.warm_up()?;
            }
            for &len in &reply_lens {
                let rounds =
                    (0..args.repetitions).map(|index| own.round(&engine, &prompt, len, index));
                let rounds = rounds.collect::<Result<Vec<_>>>()?;
                let name = path.file_stem().unwrap_or_default().to_string_lossy();
                let mut row = subject.row(&console::printable(&name));
                add_figures(&rounds, &mut row);
                report.add(row)?;
            }
        }
    }
    Ok(())
}

impl SpeculationArgs {
    fn prompt(&self, model: &Model, path: &Path) -> Result<Vec<Token>> {
        let text = input::read_file(path, LineEnds::Plain)?;
        let tokenizer = model.tokenizer()?;
        if self.raw {
            let options = EncodeOptions::PLAIN
                .adding_special(true)
                .parsing_special(true);
            return Ok(tokenizer.encode(&text, options)?);
        }
        let template = ChatTemplate::from_metadata(model.metadata()).context("only --raw works")?;
        Ok(template.prompt(tokenizer, &[Message::new("user", text)])?)
    }

    /// The two runs take turns to go first, since a machine's speed drifts.
    fn round(&self, engine: &Engine, prompt: &[Token], len: usize, index: usize) -> Result<Round> {
        let drafts_first = index % 2 == 1;
        let mut round = [
            self.run(engine, prompt, len, drafts_first)?,
            self.run(engine, prompt, len, !drafts_first)?,
        ];
        if drafts_first {
            round.reverse();
        }
        let [plain, drafted] = round.each_ref().map(|run| &run.tokens);
        let same = plain
            .iter()
            .zip(drafted)
            .take_while(|(a, b)| a == b)
            .count();
        ensure!(
            plain == drafted,
            "drafts changed the reply after {same} tokens"
        );
        ensure!(
            plain.len() > 1,
            "the reply ends at once, so there is nothing to time"
        );
        Ok(round)
    }

    fn run(&self, engine: &Engine, prompt: &[Token], len: usize, speculate: bool) -> Result<Run> {
        let mut sampling = SamplerOptions::default();
        sampling.temperature = self.temp.unwrap_or(0.0);
        sampling.seed = Some(0);
        let sampler = Sampler::new(&sampling)?.with_tokenizer(engine.model().tokenizer()?)?;
        let mut request = Request::new(prompt.to_vec(), sampler);
        request.max_tokens = len;
        request.speculate = speculate;
        // Neither model may find the last run in its cache.
        engine.forget()?;
        let start = Instant::now();
        let (tokens, done) = requests::finish(engine.submit(request)?)?;
        Ok(Run {
            tokens,
            done,
            whole_time: start.elapsed(),
        })
    }
}

impl Run {
    /// The first token comes with the prompt.
    fn speed(&self) -> f64 {
        (self.done.generated_tokens - 1) as f64 / self.done.generation_time.as_secs_f64()
    }
}

fn add_figures(rounds: &[Round], row: &mut Row) {
    let each = |figure: fn(&Round) -> f64| Vec::from_iter(rounds.iter().map(figure));
    let ratios = each(|[plain, drafted]| drafted.speed() / plain.speed());
    let whole_ratios =
        each(|[plain, drafted]| plain.whole_time.div_duration_f64(drafted.whole_time));
    let drafted: usize = rounds.iter().map(|[_, run]| run.done.drafted_tokens).sum();
    let accepted: usize = rounds.iter().map(|[_, run]| run.done.accepted_tokens).sum();
    let Done {
        prompt_tokens,
        generated_tokens,
        ..
    } = rounds[0][0].done;
    row.cells
        .push(("tokens", 9, format!("{prompt_tokens}+{generated_tokens}")));
    row.fields["n_prompt"] = prompt_tokens.into();
    row.fields["n_gen"] = generated_tokens.into();
    for (column, field, samples) in [
        ("plain t/s", "plain_ts", each(|[plain, _]| plain.speed())),
        (
            "draft t/s",
            "draft_ts",
            each(|[_, drafted]| drafted.speed()),
        ),
        ("ratio", "ratio", ratios),
        ("with prompt", "ratio_with_prompt", whole_ratios),
    ] {
        let median = measurement::median(&samples);
        row.cells
            .push((column, column.len().max(6), format!("{median:.2}")));
        row.fields[field] = median.into();
        row.fields[format!("samples_{field}")] = samples.into();
    }
    let acceptance = accepted as f64 / drafted.max(1) as f64;
    row.cells.push((
        "accepted",
        14,
        format!("{:.0}% of {}", 100.0 * acceptance, drafted / rounds.len()),
    ));
    row.fields["n_drafted"] = drafted.into();
    row.fields["n_accepted"] = accepted.into();
    row.fields["acceptance"] = acceptance.into();
}
