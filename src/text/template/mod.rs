//! Chat templates: the Jinja program in a model's file that lays out a conversation.
//! `docs/templates.md` describes the behaviour.

mod adapting;
mod built_in;
mod checks;
mod clock;
mod costs;
mod engine;
mod habits;
mod input;
mod json;
mod message;
mod prompt;
mod quoting;
mod source;
mod values;

use std::sync::Arc;

use once_cell::sync::OnceCell;
use serde_json::{Map, Value};

use self::built_in::BUILT_IN;
use self::engine::Engine;
use self::habits::Habits;
use self::input::Input;
pub use self::message::{Message, Tool, ToolCall};
use self::prompt::Layout;
pub use self::prompt::{Prompt, PromptOptions};
use super::{Tokenizer, check_json_size};
use crate::Token;
use crate::error::{Result, ensure, error, excerpt};
use crate::gguf::Metadata;

const KEY: &str = "tokenizer.chat_template";

/// A compiled chat template, which renders as it does in Hugging Face's transformers. Its clones
/// share it, and any number of threads may use it.
///
/// Its steps, depth and output are limited, as `docs/templates.md` sets out.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    usual: Arc<Program>,
    /// A fault in this one matters only to those who use tools.
    for_tools: Option<Result<Arc<Program>>>,
}

#[derive(Debug)]
struct Program {
    engine: Engine,
    habits: OnceCell<Habits>,
}

impl ChatTemplate {
    /// Compiles Jinja source.
    pub fn new(source: &str) -> Result<Self> {
        Ok(Self {
            usual: Program::new(source)?,
            for_tools: None,
        })
    }

    /// One of `chatml`, `llama3`, `llama2`, `mistral`, `gemma`, `phi3` and `deepseek`, in any
    /// letter case.
    pub fn built_in(name: &str) -> Result<Self> {
        let mut templates = BUILT_IN.iter();
        let found = templates.find(|(known, _)| known.eq_ignore_ascii_case(name));
        let (_, source) = found.ok_or_else(|| {
            error!(
                InvalidArgument,
                "no chat template is named {:?}: the built-in ones are {}",
                excerpt(name),
                built_in_names()
            )
        })?;
        Self::new(source)
    }

    /// Compiles the model's own template. If the file has one named `tool_use` too, that serves the
    /// prompts with tools.
    pub fn from_metadata(metadata: &Metadata) -> Result<Self> {
        let source = metadata.optional::<&str>(KEY)?;
        let source = source.filter(|source| !source.trim().is_empty());
        let source = source.ok_or_else(|| {
            error!(
                Unsupported,
                "the model has no chat template, since its file lacks {KEY}: set the \
                 chat_template option (--chat-template) to Jinja source or one of {}",
                built_in_names()
            )
        })?;
        let key = format!("{KEY}.tool_use");
        let for_tools = metadata.optional::<&str>(&key).transpose();
        let compile = |source: Result<_>| Program::new(source?).map_err(|error| error.about(&key));
        Ok(Self {
            for_tools: for_tools.map(compile),
            ..Self::new(source)?
        })
    }

    /// The template that a user's `choice` means: Jinja source, the name of one in the file or of
    /// a built-in one, or with no choice the model's own.
    pub fn choose(metadata: &Metadata, choice: Option<&str>) -> Result<Self> {
        match choice.unwrap_or_default() {
            "" | "default" => Self::from_metadata(metadata),
            source if source.contains("{{") || source.contains("{%") => Self::new(source),
            name => match metadata.optional::<&str>(&format!("{KEY}.{name:.200}"))? {
                Some(source) => Self::new(source),
                None => Self::built_in(name),
            },
        }
    }

    /// Renders with `variables` such as `messages`, `tools`, `add_generation_prompt` and
    /// `bos_token`, exactly as they are.
    ///
    /// The result does not tell the template's markers from ones that a message quotes.
    /// [`Self::prompt`] does.
    pub fn render(&self, variables: &Map<String, Value>) -> Result<String> {
        let has_tools = variables.get("tools").is_some_and(Value::is_array);
        self.program(has_tools)?.engine.render(variables)
    }

    /// Renders with the variables in a JSON object. The `tokenizer` supplies `bos_token`,
    /// `eos_token` and `unk_token` where the object lacks them.
    pub fn render_json(&self, request: &str, tokenizer: Option<&Tokenizer>) -> Result<String> {
        ensure!(
            request.len() <= engine::MAX_OUTPUT_BYTES,
            InvalidArgument,
            "a chat template's variables are limited to {} bytes",
            engine::MAX_OUTPUT_BYTES
        );
        check_json_size([request.as_bytes()], "a chat template's variables")?;
        let request = super::json::parse(request.as_bytes(), |cause| {
            error!(InvalidArgument, "the request is not JSON: {cause}")
        })?;
        let Value::Object(request) = request else {
            return Err(error!(InvalidArgument, "the request is not a JSON object"));
        };
        let mut variables = tokenizer.map(special_tokens).unwrap_or_default();
        variables.extend(request);
        self.render(&variables)
    }

    /// The tokens that ask the model for the next reply to `messages`.
    pub fn prompt(&self, tokenizer: &Tokenizer, messages: &[Message]) -> Result<Vec<Token>> {
        let (layout, mut input) = self.lay_out(tokenizer, messages, &PromptOptions::default())?;
        Ok(layout.tokens(&mut input, true)?.0)
    }

    /// As [`Self::prompt`], with tools and variables, and with the places that are worth a
    /// snapshot.
    pub fn prepare(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &PromptOptions,
    ) -> Result<Prompt> {
        self.prepare_within(usize::MAX, tokenizer, messages, options)
    }

    /// As [`Self::prepare`], but a prompt of over `capacity` tokens has no places, since finding
    /// them takes three more renderings.
    pub(crate) fn prepare_within(
        &self,
        capacity: usize,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &PromptOptions,
    ) -> Result<Prompt> {
        let (layout, input) = self.lay_out(tokenizer, messages, options)?;
        layout.prompt(input, capacity)
    }

    /// The tokens that the next prompt will start with, whatever the user or a tool says after
    /// `messages`. They can be computed while the app waits.
    pub fn prepare_history(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &PromptOptions,
    ) -> Result<Vec<Token>> {
        let (layout, input) = self.lay_out(tokenizer, messages, options)?;
        layout.start_of_next(input)
    }

    fn lay_out<'a>(
        &'a self,
        tokenizer: &'a Tokenizer,
        messages: &[Message],
        options: &PromptOptions,
    ) -> Result<(Layout<'a>, Input)> {
        let input = Input::new(messages, options)?;
        let Program { engine, habits } = self.program(!options.tools.is_empty())?;
        let habits = habits.get_or_try_init(|| Habits::of(engine))?;
        Ok((Layout::new(engine, habits, tokenizer, &input)?, input))
    }

    fn program(&self, has_tools: bool) -> Result<&Program> {
        match self.for_tools.as_ref().filter(|_| has_tools) {
            Some(program) => program.as_deref().map_err(Clone::clone),
            None => Ok(&self.usual),
        }
    }
}

impl Program {
    fn new(source: &str) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            engine: Engine::new(source)?,
            habits: OnceCell::new(),
        }))
    }
}

fn built_in_names() -> String {
    BUILT_IN.map(|(name, _)| name).join(", ")
}

fn special_tokens(tokenizer: &Tokenizer) -> Map<String, Value> {
    let vocabulary = tokenizer.vocabulary();
    let tokens = [
        ("bos_token", vocabulary.bos),
        ("eos_token", vocabulary.eos),
        ("unk_token", vocabulary.unknown),
    ];
    let variable = |(name, token): (&str, Option<Token>)| {
        let text = String::from_utf8_lossy(vocabulary.text(token?));
        Some((name.into(), text.into()))
    };
    tokens.into_iter().filter_map(variable).collect()
}
