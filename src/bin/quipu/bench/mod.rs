//! `quipu bench`: `llama-bench`'s tests, on random tokens.

mod ceilings;
mod file_type;
mod kernels;
mod list;
mod measurement;
mod report;
mod runner;
mod synthetic;

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use quipu::{Model, TensorType};

use crate::adapters::paths_in;
use crate::hub::{HubArgs, Request};
use crate::options::{DEFAULT_BATCH, DEFAULT_UBATCH, LoadArgs, positive};
use ceilings::Costs;
use list::List;
use measurement::Measurement;
use report::{Format, Report};
use runner::Runner;
use synthetic::Synthetic;

#[derive(clap::Args)]
#[command(
    after_help = "A LIST is numbers or ranges with commas between: 1,2 or 1-4 or 0-64+16 or 1-8*2."
)]
pub struct Args {
    /// Prompt lengths to time; 0 is no prompt test [default: 512]
    #[arg(short = 'p', long, value_name = "LIST")]
    n_prompt: Vec<List>,
    /// Generation lengths to time; 0 is no generation test [default: 128, or 0 when embedding]
    #[arg(short = 'n', long, value_name = "LIST")]
    n_gen: Vec<List>,
    /// Time a prompt and the generation after it together
    #[arg(long, alias = "pg", value_name = "PP,TG", value_parser = Test::combined)]
    prompt_gen: Vec<Test>,
    /// Whether to time embedding each prompt [default: 1 for an embedding model]
    #[arg(long, alias = "embd", value_name = "0|1", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    embeddings: Option<bool>,
    /// Tokens already in the context when a test starts
    #[arg(short = 'd', long, value_name = "LIST", default_value = "0")]
    n_depth: Vec<List>,
    /// Thread counts [default: the physical cores, without little ones]
    #[arg(short, long, value_name = "LIST")]
    threads: Vec<List>,
    /// Tokens in a decode call, which ends with logits [default: 2048]
    #[arg(short, long, value_name = "LIST")]
    batch_size: Vec<List>,
    /// Tokens in a forward pass [default: 512]
    #[arg(long, alias = "ub", value_name = "LIST")]
    ubatch_size: Vec<List>,
    /// Timed runs of each test
    #[arg(short, long, value_name = "N", default_value_t = 5, value_parser = positive)]
    repetitions: usize,
    /// Skip the untimed run before each test
    #[arg(long)]
    no_warmup: bool,
    /// Measure the memory's read rate and the int8 peak, and give each result's share of them
    #[arg(long)]
    ceilings: bool,
    /// Show the time that each kind of operation takes
    #[arg(long)]
    profile: bool,
    /// Time matrix products alone, with no model [default: every type]
    #[arg(long, value_name = "TYPES", num_args = 0..=1, value_delimiter = ',')]
    #[arg(value_parser = kernels::weight_type)]
    #[arg(conflicts_with_all = [
        "model", "hf_repo", "synthetic", "outfile", "n_prompt", "n_gen", "prompt_gen", "n_depth",
        "batch_size", "ubatch_size", "repetitions", "no_warmup", "profile", "embeddings", "layers",
        "lora", "lora_scaled",
    ])]
    kernels: Option<Vec<TensorType>>,
    /// The form of the results
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "md",
        ignore_case = true
    )]
    output: Format,
    /// GGUF files; repeat the flag or put commas between
    #[arg(short, long, value_name = "FILE", help_heading = "Model")]
    model: Vec<PathBuf>,
    /// Hugging Face repositories, downloaded once
    #[arg(long, aliases = ["hf", "hfr"], value_name = "REPO[:QUANT]", value_delimiter = ',')]
    #[arg(help_heading = "Model")]
    hf_repo: Vec<Request>,
    /// Write a model with random weights, as llama-3.2-3b:Q4_K_M, and time it
    #[arg(
        long,
        value_name = "SHAPE:TYPE",
        requires = "outfile",
        help_heading = "Model"
    )]
    #[arg(conflicts_with_all = ["model", "hf_repo"])]
    synthetic: Option<Synthetic>,
    /// The file that --synthetic writes
    #[arg(
        long,
        value_name = "FILE",
        requires = "synthetic",
        help_heading = "Model"
    )]
    #[arg(conflicts_with_all = ["model", "hf_repo"])]
    outfile: Option<PathBuf>,
    /// Give --synthetic's model only its first N layers
    #[arg(long, value_name = "N", requires = "synthetic", help_heading = "Model")]
    #[arg(conflicts_with_all = ["model", "hf_repo"])]
    layers: Option<usize>,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    load: LoadArgs,
}

/// What is timed: a prompt, then tokens one at a time. Either may be empty.
#[derive(Clone, Copy)]
struct Test {
    prompt: usize,
    generate: usize,
}

/// What one context is made with.
#[derive(Clone, Copy)]
struct Setup {
    batch: usize,
    ubatch: usize,
    depth: usize,
    threads: usize,
}

impl Test {
    const DEFAULT: Self = Self {
        prompt: 512,
        generate: 128,
    };

    fn new(prompt: usize, generate: usize) -> Self {
        Self { prompt, generate }
    }

    fn combined(text: &str) -> Result<Self> {
        let (prompt, generate) = text
            .split_once(',')
            .context("expected two numbers, as 512,128")?;
        Ok(Self::new(list::number(prompt)?, list::number(generate)?))
    }

    fn len(self) -> usize {
        self.prompt + self.generate
    }
}

impl Args {
    fn embeds(&self, model: &Model) -> bool {
        self.embeddings
            .unwrap_or(model.pooling().is_some() || !model.can_generate())
    }

    /// `default` gives the lengths that the flags do not.
    fn tests(&self, default: Test) -> Vec<Test> {
        let prompts = list::merge(&self.n_prompt, default.prompt).into_iter();
        let generations = list::merge(&self.n_gen, default.generate).into_iter();
        let tests = prompts
            .map(|len| Test::new(len, 0))
            .chain(generations.map(|len| Test::new(0, len)))
            .chain(self.prompt_gen.iter().copied());
        tests.filter(|test| test.len() > 0).collect()
    }

    fn setups(&self) -> Result<Vec<Setup>> {
        const MAX_SETUPS: usize = 1 << 16;
        let mut setups = Vec::new();
        for batch in list::merge(&self.batch_size, DEFAULT_BATCH) {
            for ubatch in list::merge(&self.ubatch_size, DEFAULT_UBATCH) {
                ensure!(batch.min(ubatch) > 0, "-b and -ub must be 1 or more");
                for depth in list::merge(&self.n_depth, 0) {
                    let threads = list::merge(&self.threads, quipu::default_threads()).into_iter();
                    setups.extend(threads.map(|threads| Setup {
                        batch,
                        ubatch,
                        depth,
                        threads,
                    }));
                    ensure!(
                        setups.len() <= MAX_SETUPS,
                        "the lists make over {MAX_SETUPS} tests"
                    );
                }
            }
        }
        Ok(setups)
    }

    fn paths(&self) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::from_iter(self.outfile.clone());
        paths.extend(self.model.iter().flat_map(|list| paths_in(list)));
        for path in &paths {
            path.metadata().context(path.display().to_string())?;
        }
        for request in &self.hf_repo {
            paths.push(self.hub.gguf(request)?);
        }
        ensure!(
            !paths.is_empty(),
            "there is no model: give -m FILE, -hf REPO or --synthetic SHAPE:TYPE"
        );
        Ok(paths)
    }
}

pub fn execute(args: &Args) -> Result<()> {
    if let Some(types) = &args.kernels {
        return kernels::execute(args, types);
    }
    let has_tests = !args.tests(Test::DEFAULT).is_empty();
    let setups = args.setups()?;
    if let (Some(synthetic), Some(path)) = (args.synthetic, &args.outfile) {
        synthetic.write(path, args.layers)?;
        if !has_tests {
            return Ok(());
        }
    }
    ensure!(has_tests, "there is nothing to time: -p and -n are both 0");
    let is_default = |s: &Setup| (s.batch, s.ubatch) == (DEFAULT_BATCH, DEFAULT_UBATCH);
    let shows_batches = !setups.iter().all(is_default);
    let mut report = Report::new(args.output);
    for path in args.paths()? {
        let model = args.load.load(&path)?;
        let embeds = args.embeds(&model);
        let tests = args.tests(match embeds {
            true => Test::new(Test::DEFAULT.prompt.min(model.trained_context_len()), 0),
            false => Test::DEFAULT,
        });
        let generates = tests.iter().any(|test| test.generate > 0);
        let has_depth = setups.iter().any(|setup| setup.depth > 0);
        ensure!(
            !embeds || !(generates || has_depth),
            "{} is timed as an embedding model, which has only -p: leave out -n, -pg and -d",
            path.display()
        );
        let longest = tests.iter().map(|test| test.len()).max();
        let longest = longest.context("there is nothing to time: -p is 0")?;
        let costs = args
            .ceilings
            .then(|| Costs::new(&path, &model, embeds))
            .transpose()?;
        for &setup in &setups {
            let mut runner = Runner::new(&model, setup, longest, args)?;
            for &test in &tests {
                let (times, profile) = runner.repeat(test, args)?;
                let facts = runner.facts();
                let measurement = Measurement {
                    path: &path,
                    model: &model,
                    facts,
                    setup,
                    test,
                    times,
                };
                let mut row = measurement.row(shows_batches);
                if let Some(costs) = &costs {
                    let threads = match test.prompt {
                        0 => facts.threads,
                        _ => facts.batch_threads,
                    };
                    let mut meter = ceilings::meter(facts.isa, threads)?;
                    let work = costs.work(test, setup, facts.batch_len)?;
                    let rate = measurement.runs_per_second();
                    work.add_shares(rate, &mut meter, &costs.weights(), &mut row);
                }
                if args.profile {
                    measurement.add_profile(profile, &mut row);
                }
                report.add(row)?;
            }
        }
    }
    report.finish()
}
