//! `quipu run`. It is an ordinary host: it uses only the library's stable API.

mod chat;
mod generate;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use quipu::{ChatTemplate, EncodeOptions, Model};

use crate::console;
use crate::input::{self, LineEnds, TextArgs};
use crate::options::{ContextArgs, LoadArgs, ModelArgs};
use chat::Chat;
use generate::{Form, Generator, SamplingArgs};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(clap::Args)]
pub struct Args {
    /// Continue the text as it is, without a chat template
    #[arg(long, alias = "no-cnv", visible_alias = "no-conversation")]
    #[arg(conflicts_with_all = ["system_prompt", "system_prompt_file", "chat_template_file"])]
    raw: bool,
    /// Keep chatting after the reply to -p or -f
    #[arg(long, alias = "cnv", conflicts_with = "raw")]
    conversation: bool,
    /// Stop after the first reply
    #[arg(long, alias = "st")]
    single_turn: bool,
    /// The system message
    #[arg(
        long,
        alias = "sys",
        value_name = "TEXT",
        conflicts_with = "system_prompt_file"
    )]
    system_prompt: Option<OsString>,
    /// A file that holds the system message
    #[arg(long, alias = "sysf", value_name = "FILE")]
    system_prompt_file: Option<PathBuf>,
    /// A Jinja template to use in place of the model's own
    #[arg(long, value_name = "FILE")]
    chat_template_file: Option<PathBuf>,
    /// Accepted; templates are always Jinja
    #[arg(long, hide = true)]
    jinja: bool,
    /// Accepted; only the reply is ever printed
    #[arg(long, aliases = ["simple-io", "no-perf", "no-show-timings"], hide = true)]
    no_display_prompt: bool,
    #[command(flatten)]
    text: TextArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    context: ContextArgs,
    #[command(flatten)]
    load: LoadArgs,
}

pub fn execute(args: &Args) -> Result<()> {
    // Whatever can be wrong with the flags is found before a download starts.
    let prompt = args.text.read(LineEnds::Plain)?;
    let system = args.text.read_either(
        "the system message",
        args.system_prompt.as_ref(),
        args.system_prompt_file.as_deref(),
        LineEnds::Plain,
    )?;
    let own_template = args.own_template()?;
    let sampler = args.sampling.sampler()?;
    if args.raw {
        ensure!(
            prompt.is_some(),
            "--raw needs a text: give -p TEXT or -f FILE"
        );
    } else {
        ensure!(prompt.as_deref() != Some(""), "the prompt is empty");
    }

    let model = args.load_model()?;
    let context = args.context.create(&model, &args.load, None)?;
    let mut generator = Generator::new(context, sampler, &args.sampling)?;
    if args.raw {
        return complete(&model, &mut generator, &prompt.unwrap_or_default());
    }

    let template = match own_template {
        Some(template) => template,
        None => ChatTemplate::from_metadata(model.metadata())
            .context("cannot chat without --chat-template-file, though --raw works")?,
    };
    let mut chat = Chat::new(generator, model.tokenizer()?, template, system);
    if let Some(prompt) = prompt {
        chat.answer(prompt)?;
        if args.single_turn || !args.conversation {
            return Ok(());
        }
    }
    chat.converse(args.single_turn)
}

impl Args {
    fn own_template(&self) -> Result<Option<ChatTemplate>> {
        let Some(path) = &self.chat_template_file else {
            return Ok(None);
        };
        let template = ChatTemplate::new(&input::read_file(path, LineEnds::Exact)?);
        template.map(Some).context(path.display().to_string())
    }

    fn load_model(&self) -> Result<Model> {
        let path = match self.model.named_path()? {
            Some(path) => path,
            None => {
                console::note(format_args!("no model named; using {DEFAULT_MODEL}"));
                self.model.hub.gguf(&DEFAULT_MODEL.parse()?)?
            }
        };
        self.load.load(&path)
    }
}

fn complete(model: &Model, generator: &mut Generator, text: &str) -> Result<()> {
    let options = EncodeOptions {
        add_special: true,
        parse_special: true,
    };
    let prompt = model.tokenizer()?.encode(text, options)?;
    generator.reply(&prompt, Form::Continuation)?;
    Ok(())
}
