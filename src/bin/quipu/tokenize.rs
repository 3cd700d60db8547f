//! `quipu tokenize`

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use quipu::{EncodeOptions, Model, Source, Token, Tokenizer};

use crate::input::{LineEnds, TextArgs};
use crate::options::ModelArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Print only the ids, as [1, 2, 3]
    #[arg(long)]
    ids: bool,
    /// End with the number of tokens
    #[arg(long)]
    show_count: bool,
    #[command(flatten)]
    special: SpecialTokenArgs,
    #[command(flatten)]
    text: TextArgs,
    #[command(flatten)]
    model: ModelArgs,
    /// How a BPE vocabulary splits text, in place of the file's tokenizer.ggml.pre
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    pre_tokenizer: Option<String>,
}

#[derive(clap::Args)]
pub struct SpecialTokenArgs {
    /// Add no start token, even if the model asks for one
    #[arg(long)]
    no_bos: bool,
    /// Read markers such as <|im_end|> as plain text
    #[arg(long)]
    no_parse_special: bool,
}

impl SpecialTokenArgs {
    pub fn encode(&self, tokenizer: &Tokenizer, text: &str) -> Result<Vec<Token>> {
        let options = EncodeOptions::PLAIN
            .adding_special(!self.no_bos)
            .parsing_special(!self.no_parse_special);
        Ok(tokenizer.encode(text, options)?)
    }
}

pub fn execute(args: &Args) -> Result<()> {
    let text = args.text.require(LineEnds::Exact)?;
    let model = Model::load_vocabulary_with(
        Source::Path(args.model.path()?),
        args.pre_tokenizer.as_deref(),
    )?;
    let tokenizer = model.tokenizer()?;
    let tokens = args.special.encode(tokenizer, &text)?;

    let mut out = BufWriter::new(io::stdout().lock());
    if args.ids {
        writeln!(out, "{tokens:?}")?;
    } else {
        for &token in &tokens {
            write!(out, "{token:6} -> '")?;
            // A token may hold part of a character.
            for chunk in tokenizer.piece(token)?.utf8_chunks() {
                write!(out, "{}{}", chunk.valid(), chunk.invalid().escape_ascii())?;
            }
            writeln!(out, "'")?;
        }
    }
    if args.show_count {
        writeln!(out, "Total number of tokens: {}", tokens.len())?;
    }
    Ok(out.flush()?)
}
