//! The timed runs of one test, and how they are shown.

use std::cmp::Reverse;
use std::path::Path;
use std::time::Duration;

use quipu::Model;
use serde_json::{Value, json};

use super::report::{self, Cell, Row};
use super::runner::Facts;
use super::{Setup, Test, file_type};
use crate::{BACKENDS, COMMIT, console, devices};

pub(super) struct Measurement<'a> {
    pub path: &'a Path,
    pub model: &'a Model,
    pub facts: Facts,
    pub setup: Setup,
    pub test: Test,
    pub times: Vec<Duration>,
}

impl Measurement<'_> {
    pub fn row(&self, shows_batches: bool) -> Row {
        Row {
            cells: self.cells(shows_batches),
            footnote: String::new(),
            fields: fields(self),
        }
    }

    pub fn runs_per_second(&self) -> f64 {
        mean_and_deviation(&self.speeds()).0 / self.test.len() as f64
    }

    /// Adds to `row` the time that each kind of operation took, given its total over the runs.
    pub fn add_profile(&self, mut totals: Vec<(&str, Duration)>, row: &mut Row) {
        totals.sort_by_key(|&(_, time)| Reverse(time));
        let runs = self.times.len() as f64;
        let all: f64 = totals.iter().map(|(_, time)| time.as_secs_f64()).sum();
        row.footnote += &format!(
            "\n{}, {}, {} threads, passes of up to {} tokens:\n\n",
            describe(self.model),
            self.label(),
            self.facts.threads,
            self.facts.batch_len.min(self.test.prompt.max(1)),
        );
        for (index, (name, time)) in totals.into_iter().enumerate() {
            let seconds = time.as_secs_f64();
            let per_token = seconds / runs / self.test.len() as f64;
            let cells = [
                ("operation", 14, name.to_owned()),
                ("µs a token", 10, format!("{:.1}", per_token * 1e6)),
                ("share", 6, format!("{:.1}%", 100.0 * seconds / all)),
            ];
            row.footnote += &report::table_lines(&cells, index == 0);
            row.fields["profile_ns"][name] = ((seconds / runs * 1e9) as u64).into();
        }
    }

    fn cells(&self, shows_batches: bool) -> Vec<Cell> {
        let model = self.model;
        let parameters = match model.parameter_count() as f64 / 1e6 {
            millions if millions < 1e3 => format!("{millions:.2} M"),
            millions => format!("{:.2} B", millions / 1e3),
        };
        let mut cells = vec![
            ("model", 30, describe(model)),
            ("size", 10, report::size(model.weight_bytes())),
            ("params", 10, parameters),
            ("backend", 10, BACKENDS.to_owned()),
            ("threads", 7, self.facts.threads.to_string()),
        ];
        if shows_batches {
            cells.push(("n_batch", 7, self.setup.batch.to_string()));
            cells.push(("n_ubatch", 8, self.setup.ubatch.to_string()));
        }
        let (mean, deviation) = mean_and_deviation(&self.speeds());
        cells.push(("test", 15, self.label()));
        cells.push(("t/s", 20, format!("{mean:.2} ± {deviation:.2}")));
        cells
    }

    fn label(&self) -> String {
        let test = match (self.test.prompt, self.test.generate) {
            (prompt, 0) if self.facts.embeds => format!("pp{prompt} embd"),
            (prompt, 0) => format!("pp{prompt}"),
            (0, generate) => format!("tg{generate}"),
            (prompt, generate) => format!("pp{prompt}+tg{generate}"),
        };
        match self.setup.depth {
            0 => test,
            depth => format!("{test} @ d{depth}"),
        }
    }

    fn speeds(&self) -> Vec<f64> {
        let tokens = self.test.len() as f64;
        self.times
            .iter()
            .map(|t| tokens / t.as_secs_f64())
            .collect()
    }
}

fn fields(measurement: &Measurement) -> Value {
    let Measurement {
        model,
        facts,
        setup,
        test,
        ..
    } = measurement;
    let nanoseconds = measurement.times.iter().map(|time| time.as_nanos() as u64);
    let samples_ns: Vec<u64> = nanoseconds.clone().collect();
    let (avg_ns, stddev_ns) = mean_and_deviation(&Vec::from_iter(nanoseconds.map(|n| n as f64)));
    let samples_ts = measurement.speeds();
    let (avg_ts, stddev_ts) = mean_and_deviation(&samples_ts);
    json!({
        "build_commit": COMMIT,
        "cpu_info": devices::cpu_name(),
        "isa": facts.isa.to_string(),
        "backends": BACKENDS,
        "model_filename": measurement.path.to_string_lossy(),
        "model_type": describe(model),
        "model_size": model.weight_bytes(),
        "model_n_params": model.parameter_count(),
        "n_batch": setup.batch,
        "n_ubatch": setup.ubatch,
        "n_threads": facts.threads,
        "type_k": "f16",
        "type_v": "f16",
        "n_gpu_layers": 0,
        "embeddings": facts.embeds,
        "n_prompt": test.prompt,
        "n_gen": test.generate,
        "n_depth": setup.depth,
        "avg_ns": avg_ns as u64,
        "stddev_ns": stddev_ns as u64,
        "avg_ts": avg_ts,
        "stddev_ts": stddev_ts,
        "samples_ns": samples_ns,
        "samples_ts": samples_ts,
    })
}

/// The mean and the sample standard deviation, which is 0 for one sample.
fn mean_and_deviation(samples: &[f64]) -> (f64, f64) {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let squares: f64 = samples.iter().map(|x| (x - mean).powi(2)).sum();
    (mean, (squares / (count - 1.0).max(1.0)).sqrt())
}

/// Such as "llama 135M Q8_0", from whichever of these the file records.
fn describe(model: &Model) -> String {
    let metadata = model.metadata();
    let size = metadata.require::<&str>("general.size_label").ok();
    let file_type = metadata.require::<u32>("general.file_type").ok();
    let words = [
        Some(model.architecture()),
        size,
        file_type.and_then(file_type::name),
    ];
    console::printable(&Vec::from_iter(words.into_iter().flatten()).join(" "))
}
