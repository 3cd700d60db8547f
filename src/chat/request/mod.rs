//! Reads a request in the shape of OpenAI's chat completions.

mod field;
mod prompt;
mod sampling;

use serde_json::Value;

use self::field::Field;
use super::options::{CacheUse, ContextPolicy, Settings};
use super::steering::ToolChoice;
use crate::Token;
use crate::error::{Result, TryClone, ensure, error, excerpt, try_format, try_string};
use crate::sample::{Grammar, MAX_TOP_LOG_PROBABILITIES};
use crate::text::{Message, Tokenizer, Tool, check_json_size, json};

pub(super) const MAX_JSON_BYTES: usize = 32 << 20;
const MAX_CHOICES: u32 = 128;

/// Fields that concern a server, or that could not change the reply.
const IGNORED: [&str; 16] = [
    "model",
    "stream",
    "stream_options",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prediction",
    "cache_prompt",
    "id_slot",
    "timings_per_token",
    "return_progress",
    "dynatemp_exponent",
];

pub(super) struct Request {
    pub messages: Vec<Message>,
    /// What to continue, in place of messages.
    pub prompt: Option<Vec<Token>>,
    pub settings: Settings,
    pub choices: u32,
    /// The field that gave the grammar, for errors in it.
    pub grammar_field: Option<String>,
}

fn parse(text: &str, subject: &str) -> Result<Value> {
    let len = text.len();
    ensure!(
        len <= MAX_JSON_BYTES,
        InvalidArgument,
        "{subject} has {len} bytes, and the limit is {MAX_JSON_BYTES}"
    );
    check_json_size([text.as_bytes()], subject)?;
    json::parse(text.as_bytes(), |cause| {
        error!(InvalidArgument, "{subject} is not valid JSON: {cause}")
    })
}

/// Reads a `messages` array by itself.
pub(super) fn parse_messages(text: &str) -> Result<Vec<Message>> {
    Field::new("messages", &parse(text, "messages")?).list(message)
}

/// Makes a message what a request would give, so that any history can be sent and restored as JSON.
pub(super) fn check_message(given: &mut Message) -> Result<()> {
    let nameless = given.tool_calls.iter().position(|it| it.name.is_empty());
    if let Some(index) = nameless {
        return Err(error!(
            InvalidArgument,
            "message: tool_calls[{index}].function.name is missing or empty"
        ));
    }
    given.role = role(&Field::new("message.role", &excerpt(&given.role).into()))?;
    Ok(())
}

fn role(field: &Field) -> Result<String> {
    let roles = ["system", "user", "assistant", "tool"].map(|role| (role, role));
    let roles = [&roles[..], &[("developer", "system")]].concat();
    field.one_of(&roles).map(String::from)
}

fn message(field: Field) -> Result<Message> {
    let mut message = Message::from_json(field.value).map_err(|error| error.about(&field.path))?;
    message.role = role(&field.member("role"))?;
    Ok(message)
}

impl Request {
    /// What `text` leaves out, or gives as null, is taken from `defaults`.
    pub fn parse(
        text: &str,
        defaults: &Settings,
        tokenizer: &Tokenizer,
        capacity: usize,
        ignore_unknown: bool,
    ) -> Result<Self> {
        let json = parse(text, "the request")?;
        let mut request = Self {
            messages: Vec::new(),
            prompt: None,
            settings: defaults.try_clone()?,
            choices: 1,
            grammar_field: None,
        };
        for (name, value) in Field::new("the request", &json).object()? {
            let field = Field::new(excerpt(name), value);
            if name == "prompt" && field.is_given() {
                request.prompt = Some(prompt::read(&field, tokenizer, capacity)?);
                continue;
            }
            let is_known = value.is_null()
                || IGNORED.contains(&name.as_str())
                || sampling::read(&field, tokenizer, &mut request.settings.sampler)?
                || request.read_grammar(&field)?
                || request.read(&field, &json)?
                || is_off(&field)?;
            ensure!(
                is_known || ignore_unknown,
                InvalidArgument,
                "the request has an unknown field, {:?}",
                field.path
            );
        }
        Ok(request)
    }

    /// Says whether the field is known. The result does not depend on the order of the fields.
    fn read(&mut self, field: &Field, request: &Value) -> Result<bool> {
        let has = |name: &str| !request[name].is_null();
        let settings = &mut self.settings;
        let (reply, prompt) = (&mut settings.reply, &mut settings.prompt);
        match field.path.as_str() {
            "messages" => self.messages = field.list(message)?,
            "n" => self.choices = field.count_in(1, MAX_CHOICES)?,
            "choice" => settings.choice = field.count_in(0, MAX_CHOICES - 1)?,
            "max_tokens" | "n_predict" if has("max_completion_tokens") => {}
            "n_predict" if has("max_tokens") => {}
            "max_completion_tokens" | "max_tokens" | "n_predict" => {
                reply.max_tokens = field.limit()?
            }
            "stop" => reply.stop = field.texts()?,
            "ignore_eos" => reply.ban_end = field.flag()?,
            "logprobs" => {
                let count = reply.log_probabilities.unwrap_or(0);
                reply.log_probabilities = field.flag()?.then_some(count);
            }
            "top_logprobs" | "n_probs" => {
                let count = field.count_in(0, MAX_TOP_LOG_PROBABILITIES as u32)?;
                ensure!(
                    count == 0 || request["logprobs"] != false,
                    InvalidArgument,
                    "{} needs logprobs to be true",
                    field.path
                );
                if count > 0 {
                    reply.log_probabilities = Some(count as usize);
                }
            }
            "tools" => {
                let tool =
                    |item: Field| Tool::from_json(item.value).map_err(|e| e.about(item.path));
                prompt.tools = field.list(tool)?;
            }
            "tool_choice" => settings.tool_choice = tool_choice(field)?,
            "parallel_tool_calls" => settings.single_call = !field.flag()?,
            "chat_template_kwargs" => prompt.variables.extend(field.object()?.try_clone()?),
            "reasoning_effort" => {
                let (name, value) = match field.text()? {
                    "none" => ("enable_thinking", false.into()),
                    effort => ("reasoning_effort", json::string(effort)?),
                };
                let is_free = |name: &str| request["chat_template_kwargs"][name].is_null();
                // An effort overrides options that turn reasoning off.
                if let Some(thinks) = prompt.variables.get_mut("enable_thinking")
                    && is_free("enable_thinking")
                {
                    *thinks = Value::Bool(true);
                }
                if is_free(name) {
                    prompt.variables.insert(name.into(), value);
                }
            }
            "reasoning_budget" | "reasoning_budget_tokens" | "thinking_budget_tokens" => {
                reply.reasoning_budget = field.limit()?;
            }
            "continue_final_message" => prompt.continue_last = field.flag()?,
            "add_generation_prompt" => {
                ensure!(
                    field.flag()? || request["continue_final_message"] == true,
                    InvalidArgument,
                    "add_generation_prompt can be false only with continue_final_message"
                );
            }
            "answer_cache" => {
                reply.cache = field.one_of(&[
                    ("normal", CacheUse::Normal),
                    ("bypass", CacheUse::Bypass),
                    ("refresh", CacheUse::Refresh),
                ])?;
            }
            "when_full" => {
                settings.when_full = field.one_of(&[
                    ("fail", ContextPolicy::Fail),
                    ("drop_old_turns", ContextPolicy::DropOldTurns),
                    ("shift", ContextPolicy::Shift),
                ])?;
            }
            "n_keep" => settings.keep = Some(field.limit()?.unwrap_or(usize::MAX)),
            "cache_unseeded" => reply.cache_unseeded = field.flag()?,
            "show_schema" => reply.show_schema = field.flag()?,
            "priority" => reply.priority = field.whole("a whole number of 32 bits")?,
            "speculate" => reply.speculate = field.flag()?,
            "special" => reply.special = field.flag()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn read_grammar(&mut self, field: &Field) -> Result<bool> {
        let grammar = match field.path.as_str() {
            "response_format" => response_format(field)?,
            "json_schema" => Some(schema(field)?),
            // llama.cpp's clients send an empty grammar for none.
            "grammar" if field.value == "" => None,
            "grammar" => Some(Grammar::Gbnf(try_string(field.text()?)?)),
            "regex" => Some(Grammar::Regex(try_string(field.text()?)?)),
            "choices" => Some(Grammar::Choices(field.texts()?)),
            _ => return Ok(false),
        };
        match (&self.grammar_field, grammar) {
            (Some(_), None) => {}
            (Some(other), Some(_)) => {
                let this = &field.path;
                return Err(error!(InvalidArgument, "give {other} or {this}, not both"));
            }
            (None, grammar) => {
                self.grammar_field = grammar.is_some().then(|| field.path.clone());
                self.settings.reply.grammar = grammar;
            }
        }
        Ok(true)
    }
}

/// Says whether the field is for a feature that Quipu lacks. Asking for that is an error.
fn is_off(field: &Field) -> Result<bool> {
    let is_off = match field.path.as_str() {
        "dynatemp_range" | "top_n_sigma" => field.number()? <= 0.0,
        "min_keep" => field.number()? <= 1.0,
        "modalities" => field.texts()? == ["text"],
        "lora" | "functions" => field.value.as_array().is_some_and(Vec::is_empty),
        "audio" | "function_call" | "web_search_options" => false,
        _ => return Ok(false),
    };
    ensure!(is_off, Unsupported, "{} is not supported", field.path);
    Ok(true)
}

fn tool_choice(field: &Field) -> Result<ToolChoice> {
    if field.value.is_object() {
        field.member("type").one_of(&[("function", ())])?;
        let name = field.member("function").member("name").text()?;
        return Ok(ToolChoice::Named(try_string(name)?));
    }
    field.one_of(&[
        ("auto", ToolChoice::Auto),
        ("none", ToolChoice::None),
        ("required", ToolChoice::Required),
    ])
}

fn response_format(field: &Field) -> Result<Option<Grammar>> {
    field.object()?;
    let kinds = ["text", "json_object", "json_schema"].map(|kind| (kind, kind));
    // llama.cpp also takes the schema beside the type.
    let beside = field.member("schema");
    match field.member("type").one_of(&kinds)? {
        "text" => Ok(None),
        _ if beside.is_given() => schema(&beside).map(Some),
        "json_object" => Ok(Some(Grammar::JsonObject)),
        _ => schema(&field.member("json_schema").member("schema")).map(Some),
    }
}

fn schema(field: &Field) -> Result<Grammar> {
    match field.value {
        Value::Object(_) | Value::Bool(_) => {
            try_format!("{}", field.value).map(Grammar::JsonSchema)
        }
        _ => Err(field.must_be("a JSON Schema")),
    }
}
