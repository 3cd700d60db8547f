//! Prints vectors as they come, each number with the fewest digits that give its bits back.

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Result;
use clap::ValueEnum;
use serde_json::Value;

use super::Text;

/// `llama-embedding`'s forms: an array of arrays, OpenAI's list, and lines of bare numbers.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Array,
    Json,
    #[value(name = "json+")]
    JsonWithCosines,
    Raw,
}

pub(super) struct Printer {
    out: BufWriter<StdoutLock<'static>>,
    /// Without one, each text has a line of JSON.
    format: Option<Format>,
    shows_passages: bool,
    count: usize,
    tokens: usize,
    /// Kept only for their cosines.
    vectors: Vec<Vec<f32>>,
}

impl Printer {
    pub fn new(format: Option<Format>, shows_passages: bool) -> Self {
        Self {
            out: BufWriter::new(io::stdout().lock()),
            format,
            shows_passages,
            count: 0,
            tokens: 0,
            vectors: Vec::new(),
        }
    }

    pub fn add(&mut self, text: &Text, vector: &[f32]) -> Result<()> {
        let index = self.count;
        let before = if index == 0 { self.opening() } else { "," };
        let passage = if self.shows_passages {
            passage_fields(text)
        } else {
            String::new()
        };
        let numbers = joined(
            vector,
            if self.format == Some(Format::Raw) {
                " "
            } else {
                ","
            },
        );
        match self.format {
            None if self.shows_passages => {
                writeln!(self.out, r#"{{{passage}"embedding":[{numbers}]}}"#)
            }
            None => writeln!(self.out, "[{numbers}]"),
            Some(Format::Raw) => writeln!(self.out, "{numbers}"),
            Some(Format::Array) => write!(self.out, "{before}[{numbers}]"),
            Some(Format::Json | Format::JsonWithCosines) => {
                let fields = format!(r#""object":"embedding","index":{index},{passage}"#);
                write!(self.out, "{before}\n{{{fields}\"embedding\":[{numbers}]}}")
            }
        }?;
        if self.format == Some(Format::JsonWithCosines) {
            self.vectors.push(vector.to_vec());
        }
        self.count += 1;
        self.tokens += text.tokens.len();
        Ok(())
    }

    fn opening(&self) -> &'static str {
        match self.format {
            None | Some(Format::Raw) => "",
            Some(Format::Array) => "[",
            Some(Format::Json | Format::JsonWithCosines) => r#"{"object":"list","data":["#,
        }
    }

    pub fn finish(mut self) -> Result<()> {
        if self.count == 0 {
            self.out.write_all(self.opening().as_bytes())?;
        }
        match self.format {
            None | Some(Format::Raw) => {}
            Some(Format::Array) => writeln!(self.out, "]")?,
            Some(format) => {
                let tokens = self.tokens;
                write!(
                    self.out,
                    "\n],\"usage\":{{\"prompt_tokens\":{tokens},\"total_tokens\":{tokens}}}"
                )?;
                if format == Format::JsonWithCosines {
                    self.write_cosines()?;
                }
                writeln!(self.out, "}}")?;
            }
        }
        Ok(self.out.flush()?)
    }

    fn write_cosines(&mut self) -> io::Result<()> {
        write!(self.out, r#","cosineSimilarity":["#)?;
        for (index, a) in self.vectors.iter().enumerate() {
            let row = Vec::from_iter(self.vectors.iter().map(|b| cosine(a, b)));
            let comma = if index == 0 { "" } else { "," };
            write!(self.out, "{comma}\n[{}]", joined(&row, ","))?;
        }
        write!(self.out, "\n]")
    }
}

/// Where a passage is and what it says, as fields with a comma after each.
fn passage_fields(
    Text {
        input,
        bytes,
        tokens,
    }: &Text,
) -> String {
    let source = Value::from(input.name.as_str());
    let text = Value::from(&input.text[bytes.clone()]);
    let (start, end, tokens) = (bytes.start, bytes.end, tokens.len());
    format!(r#""source":{source},"start":{start},"end":{end},"tokens":{tokens},"text":{text},"#)
}

fn joined(numbers: &[f32], separator: &str) -> String {
    Vec::from_iter(numbers.iter().map(f32::to_string)).join(separator)
}

/// 0 if either vector is zero.
fn cosine(a: &[f32], b: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| -> f64 {
        a.iter()
            .zip(b)
            .map(|(&a, &b)| f64::from(a) * f64::from(b))
            .sum()
    };
    let lengths = (dot(a, a) * dot(b, b)).sqrt();
    if lengths > 0.0 {
        (dot(a, b) / lengths) as f32
    } else {
        0.0
    }
}
