//! Results in `llama-bench`'s forms, printed as each one is ready.

use anyhow::Result;
use clap::ValueEnum;
use serde_json::Value;

use crate::{COMMIT, console};

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Md,
    Json,
    Jsonl,
}

pub struct Report {
    format: Format,
    is_empty: bool,
    footnotes: String,
}

/// A table cell: its column's name and width, and its text.
pub type Cell = (&'static str, usize, String);

/// One result, in every form.
pub struct Row {
    pub cells: Vec<Cell>,
    /// Markdown to go under the table.
    pub footnote: String,
    /// A JSON object.
    pub fields: Value,
}

impl Report {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            is_empty: true,
            footnotes: String::new(),
        }
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        let is_first = std::mem::replace(&mut self.is_empty, false);
        self.footnotes += &row.footnote;
        let text = match self.format {
            Format::Md => table_lines(&row.cells, is_first),
            Format::Json => {
                let row = format!("{:#}", row.fields).replace('\n', "\n  ");
                format!("{}\n  {row}", if is_first { '[' } else { ',' })
            }
            Format::Jsonl => format!("{}\n", row.fields),
        };
        console::print(&text)
    }

    pub fn finish(self) -> Result<()> {
        match self.format {
            Format::Md => console::print(&format!("{}\nbuild: {COMMIT}\n", self.footnotes)),
            Format::Json => console::print("\n]\n"),
            Format::Jsonl => Ok(()),
        }
    }
}

pub fn size(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        mebibytes if mebibytes < 1024.0 => format!("{mebibytes:.2} MiB"),
        mebibytes => format!("{:.2} GiB", mebibytes / 1024.0),
    }
}

/// A row of a Markdown table, under the table's head if it is the first.
pub fn table_lines(cells: &[Cell], is_first: bool) -> String {
    let head = if is_first {
        table_head(cells)
    } else {
        String::new()
    };
    head + &table_row(cells, |(_, _, text)| text.clone())
}

fn is_left_aligned(column: &str) -> bool {
    matches!(
        column,
        "model" | "backend" | "type" | "weights in" | "operation"
    )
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
