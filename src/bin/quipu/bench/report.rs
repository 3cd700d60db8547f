//! Results in `llama-bench`'s forms, printed as each one is ready.

use anyhow::Result;
use clap::ValueEnum;
use quipu::Model;
use serde_json::{Value, json};

use super::{Measurement, Setup};
use crate::options::{DEFAULT_BATCH, DEFAULT_UBATCH};
use crate::{BACKENDS, COMMIT, console, devices};

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Md,
    Json,
    Jsonl,
}

pub struct Report {
    format: Format,
    is_empty: bool,
    shows_batches: bool,
}

/// A table cell: its column's name and width, and its text.
type Cell = (&'static str, usize, String);

impl Report {
    pub(super) fn new(format: Format, setups: &[Setup]) -> Self {
        let is_default = |s: &Setup| (s.batch, s.ubatch) == (DEFAULT_BATCH, DEFAULT_UBATCH);
        Self {
            format,
            is_empty: true,
            shows_batches: !setups.iter().all(is_default),
        }
    }

    pub(super) fn add(&mut self, measurement: &Measurement) -> Result<()> {
        let is_first = std::mem::replace(&mut self.is_empty, false);
        let text = match self.format {
            Format::Md => {
                let cells = self.cells(measurement);
                let head = if is_first {
                    table_head(&cells)
                } else {
                    String::new()
                };
                head + &table_row(&cells, |(_, _, text)| text.clone())
            }
            Format::Json => {
                let row = format!("{:#}", fields(measurement)).replace('\n', "\n  ");
                format!("{}\n  {row}", if is_first { '[' } else { ',' })
            }
            Format::Jsonl => format!("{}\n", fields(measurement)),
        };
        console::print(&text)
    }

    pub fn finish(self) -> Result<()> {
        match self.format {
            Format::Md => console::print(&format!("\nbuild: {COMMIT}\n")),
            Format::Json => console::print("\n]\n"),
            Format::Jsonl => Ok(()),
        }
    }

    fn cells(&self, measurement: &Measurement) -> Vec<Cell> {
        let model = measurement.context.model();
        let size = match model.weight_bytes() as f64 / f64::from(1 << 20) {
            mebibytes if mebibytes < 1024.0 => format!("{mebibytes:.2} MiB"),
            mebibytes => format!("{:.2} GiB", mebibytes / 1024.0),
        };
        let parameters = match model.parameter_count() as f64 / 1e6 {
            millions if millions < 1e3 => format!("{millions:.2} M"),
            millions => format!("{:.2} B", millions / 1e3),
        };
        let mut cells = vec![
            ("model", 30, describe(model)),
            ("size", 10, size),
            ("params", 10, parameters),
            ("backend", 10, BACKENDS.to_owned()),
            ("threads", 7, measurement.context.threads().to_string()),
        ];
        if self.shows_batches {
            cells.push(("n_batch", 7, measurement.setup.batch.to_string()));
            cells.push(("n_ubatch", 8, measurement.setup.ubatch.to_string()));
        }
        let (mean, deviation) = mean_and_deviation(&measurement.speeds());
        cells.push(("test", 15, measurement.label()));
        cells.push(("t/s", 20, format!("{mean:.2} ± {deviation:.2}")));
        cells
    }
}

fn is_left_aligned(column: &str) -> bool {
    matches!(column, "model" | "backend")
}

fn table_head(cells: &[Cell]) -> String {
    let rule = |&(name, width, _): &Cell| {
        "-".repeat(width - 1) + if is_left_aligned(name) { "-" } else { ":" }
    };
    table_row(cells, |&(name, _, _)| name.to_owned()) + &table_row(cells, rule)
}

fn table_row(cells: &[Cell], text: impl Fn(&Cell) -> String) -> String {
    let pad = |cell @ &(name, width, _): &Cell| match is_left_aligned(name) {
        true => format!("| {:<width$} ", text(cell)),
        false => format!("| {:>width$} ", text(cell)),
    };
    cells.iter().map(pad).collect::<String>() + "|\n"
}

impl Measurement<'_> {
    fn label(&self) -> String {
        let test = match (self.test.prompt, self.test.generate) {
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
        context,
        setup,
        test,
        ..
    } = measurement;
    let model = context.model();
    let nanoseconds = measurement.times.iter().map(|time| time.as_nanos() as u64);
    let samples_ns: Vec<u64> = nanoseconds.clone().collect();
    let (avg_ns, stddev_ns) = mean_and_deviation(&Vec::from_iter(nanoseconds.map(|n| n as f64)));
    let samples_ts = measurement.speeds();
    let (avg_ts, stddev_ts) = mean_and_deviation(&samples_ts);
    json!({
        "build_commit": COMMIT,
        "cpu_info": devices::cpu_name(),
        "isa": context.isa().to_string(),
        "backends": BACKENDS,
        "model_filename": measurement.path.to_string_lossy(),
        "model_type": describe(model),
        "model_size": model.weight_bytes(),
        "model_n_params": model.parameter_count(),
        "n_batch": setup.batch,
        "n_ubatch": setup.ubatch,
        "n_threads": context.threads(),
        "type_k": "f16",
        "type_v": "f16",
        "n_gpu_layers": 0,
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
        file_type.and_then(file_type_name),
    ];
    console::printable(&Vec::from_iter(words.into_iter().flatten()).join(" "))
}

fn file_type_name(file_type: u32) -> Option<&'static str> {
    Some(match file_type {
        0 => "F32",
        1 => "F16",
        2 => "Q4_0",
        3 => "Q4_1",
        7 => "Q8_0",
        8 => "Q5_0",
        9 => "Q5_1",
        14 => "Q4_K_S",
        15 => "Q4_K_M",
        16 => "Q5_K_S",
        17 => "Q5_K_M",
        18 => "Q6_K",
        32 => "BF16",
        _ => return None,
    })
}
