//! `quipu bench`: `llama-bench`'s tests, on random tokens.

mod list;
mod report;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use quipu::{Context, ContextOptions, Model, Token};

use crate::hub::{HubArgs, Request};
use crate::options::{DEFAULT_BATCH, DEFAULT_UBATCH, LoadArgs, positive};
use list::List;
use report::{Format, Report};

#[derive(clap::Args)]
#[command(
    after_help = "A LIST is numbers or ranges with commas between: 1,2 or 1-4 or 0-64+16 or 1-8*2."
)]
pub struct Args {
    /// Prompt lengths to time; 0 is no prompt test
    #[arg(short = 'p', long, value_name = "LIST", default_value = "512")]
    n_prompt: Vec<List>,
    /// Generation lengths to time; 0 is no generation test
    #[arg(short = 'n', long, value_name = "LIST", default_value = "128")]
    n_gen: Vec<List>,
    /// Time a prompt and the generation after it together
    #[arg(long, alias = "pg", value_name = "PP,TG", value_parser = Test::combined)]
    prompt_gen: Vec<Test>,
    /// Tokens already in the context when a test starts
    #[arg(short = 'd', long, value_name = "LIST", default_value = "0")]
    n_depth: Vec<List>,
    /// Thread counts [default: the physical cores]
    #[arg(short, long, value_name = "LIST")]
    threads: Vec<List>,
    /// Tokens in a forward pass, if less than -ub [default: 2048]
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

struct Measurement<'a> {
    path: &'a Path,
    context: &'a Context,
    setup: Setup,
    test: Test,
    times: Vec<Duration>,
}

impl Test {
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
    fn tests(&self) -> Vec<Test> {
        let prompts = list::merge(&self.n_prompt, 0).into_iter();
        let generations = list::merge(&self.n_gen, 0).into_iter();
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
        let mut paths = Vec::new();
        for model in &self.model {
            // A comma may also be part of a file's name.
            match model.to_str().filter(|_| !model.exists()) {
                Some(names) => paths.extend(names.split(',').map(PathBuf::from)),
                None => paths.push(model.clone()),
            }
        }
        for path in &paths {
            path.metadata().context(path.display().to_string())?;
        }
        for request in &self.hf_repo {
            paths.push(self.hub.gguf(request)?);
        }
        ensure!(
            !paths.is_empty(),
            "there is no model: give -m FILE or -hf REPO"
        );
        Ok(paths)
    }
}

pub fn execute(args: &Args) -> Result<()> {
    let tests = args.tests();
    let longest = tests.iter().map(|test| test.len()).max();
    let longest = longest.context("there is nothing to time: -p and -n are both 0")?;
    let setups = args.setups()?;
    let mut report = Report::new(args.output, &setups);
    for path in args.paths()? {
        let model = args.load.load(&path)?;
        for &setup in &setups {
            let mut runner = Runner::new(&model, setup, longest)?;
            for &test in &tests {
                if !args.no_warmup {
                    runner.time(Test::new(test.prompt, test.generate.min(1)))?;
                }
                let times = (0..args.repetitions).map(|_| runner.time(test));
                report.add(&Measurement {
                    times: times.collect::<Result<_>>()?,
                    path: &path,
                    context: &runner.context,
                    setup,
                    test,
                })?;
            }
        }
    }
    report.finish()
}

/// A context filled to its depth, which every run goes back to.
struct Runner {
    context: Context,
    depth: usize,
    random: fastrand::Rng,
}

impl Runner {
    fn new(model: &Model, setup: Setup, longest_test: usize) -> Result<Self> {
        let mut options = ContextOptions::default();
        options.context_len = Some(setup.depth + longest_test);
        options.batch_len = setup.batch.min(setup.ubatch);
        options.threads = setup.threads;
        options.batch_threads = setup.threads;
        let mut runner = Self {
            context: Context::new(model, &options)?,
            depth: setup.depth,
            random: fastrand::Rng::with_seed(0),
        };
        if setup.depth > 0 {
            let tokens = runner.random_tokens(setup.depth);
            runner.context.decode_with_outputs(&tokens, 0)?;
        }
        Ok(runner)
    }

    fn random_tokens(&mut self, count: usize) -> Vec<Token> {
        let vocab_size = self.context.model().vocab_size();
        let token = |_| self.random.usize(..vocab_size) as Token;
        (0..count).map(token).collect()
    }

    fn time(&mut self, test: Test) -> Result<Duration> {
        self.context.truncate(self.depth);
        let tokens = self.random_tokens(test.len());
        let (prompt, generated) = tokens.split_at(test.prompt);
        let start = Instant::now();
        if !prompt.is_empty() {
            self.context.decode(prompt)?;
        }
        for &token in generated {
            self.context.decode(&[token])?;
        }
        Ok(start.elapsed())
    }
}
