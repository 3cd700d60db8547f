//! `quipu logits`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use quipu::tools::AtomicFile;

use crate::console;
use crate::input::{LineEnds, TextArgs};
use crate::options::{ContextArgs, LoadArgs, ModelArgs, check_fit};
use crate::tokenize::SpecialTokenArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write tokens × vocabulary little-endian f32 values
    #[arg(short, long, visible_alias = "output-file", value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    special: SpecialTokenArgs,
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
    let text = args.text.require(LineEnds::Exact)?;
    let path = args.model.path()?;
    let destination = args.output.display();
    let adapters = args.load.adapters.files()?;
    let weights = adapters.iter().map(|(path, _)| path).chain([&path]);
    for input in args.text.files().chain(weights.map(PathBuf::as_path)) {
        let clashes = is_same_file(input, &args.output);
        ensure!(!clashes, "-o would overwrite the input {destination}");
    }
    let model = args.load.load(&path)?;
    let tokens = args.special.encode(model.tokenizer()?, &text)?;
    ensure!(!tokens.is_empty(), "the text has no tokens");
    let mut context = args.context.create(&model, &args.load, None)?;
    check_fit("the text", tokens.len(), &context)?;

    let mut file = AtomicFile::create(&args.output)?;
    let mut bytes = Vec::new();
    for batch in tokens.chunks(args.context.pass.batch_len()) {
        context.decode_with_outputs(batch, batch.len())?;
        for row in context.logits().chunks(model.vocab_size()) {
            bytes.clear();
            bytes.extend(row.iter().flat_map(|logit| logit.to_le_bytes()));
            file.write_all(&bytes)
                .with_context(|| format!("cannot write {destination}"))?;
        }
    }
    file.commit()?;
    let (rows, columns) = (tokens.len(), model.vocab_size());
    console::note(format_args!(
        "wrote {rows} × {columns} logits to {destination}"
    ));
    Ok(())
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}
