//! The grammar of a reply's calls, from their format and the tools' schemas.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{ToolChoice, values};
use crate::error::{ErrorKind, Result, ensure, error, granted, try_append, try_join};
use crate::sample::Constraint;
use crate::sample::lark::{self, literal};
use crate::text::reply::formats::{CallFormat, Element, Notation, is_in_name};
use crate::text::reply::schema::Copies;
use crate::text::{Tokenizer, Tool};

const MAX_NAME_BYTES: usize = 128;
const MAX_GRAMMAR_BYTES: usize = 4 << 20;

/// Bounded, so that a model cannot write it for ever.
const PRELUDE: &str = "SPACE: /[ \\n\\t]{1,20}/\nANY: /(?s:.*)/\n";

/// A grammar in the making. Equal rules are written once.
pub(super) struct Lark<'a> {
    pub tokenizer: &'a Tokenizer,
    pub copies: Copies,
    source: String,
    names: HashMap<(bool, String), String>,
    count: usize,
}

impl<'a> Lark<'a> {
    fn new(tokenizer: &'a Tokenizer) -> Self {
        Self {
            tokenizer,
            copies: Copies::default(),
            source: PRELUDE.into(),
            names: HashMap::new(),
            count: 0,
        }
    }

    /// The name of a rule that will be defined later.
    pub fn declare(&mut self) -> String {
        self.count += 1;
        format!("r{}", self.count)
    }

    pub fn define(&mut self, name: &str, body: &str) -> Result<()> {
        ensure!(
            self.source.len() + body.len() <= MAX_GRAMMAR_BYTES,
            Unsupported,
            "the tools need a grammar of over {MAX_GRAMMAR_BYTES} bytes"
        );
        try_append(&mut self.source, &[name, ": ", body, "\n"])
    }

    pub fn rule(&mut self, body: String) -> Result<String> {
        self.named(false, body)
    }

    /// A rule that is one regular expression, and so holds no special token.
    pub fn terminal(&mut self, body: String) -> Result<String> {
        self.named(true, body)
    }

    /// `text` as the parser reads it: with any white space where it has some, and before it.
    pub fn markup(&self, text: &str) -> Result<String> {
        let mut body = String::new();
        for word in text.split_ascii_whitespace() {
            body.push_str(" SPACE?");
            // The lexer never backs up, so one piece of markup must not run on into another's.
            for tag in word.split_inclusive('>') {
                body.extend([" ", &lark::marker(self.tokenizer, tag)?]);
            }
        }
        if text.ends_with([' ', '\n']) {
            body.push_str(" SPACE?");
        }
        Ok(body)
    }

    fn named(&mut self, is_terminal: bool, body: String) -> Result<String> {
        let key = (is_terminal, body);
        if let Some(name) = self.names.get(&key) {
            return Ok(name.clone());
        }
        let mut name = self.declare();
        if is_terminal {
            name.make_ascii_uppercase();
        }
        self.define(&name, &key.1)?;
        granted(self.names.try_reserve(1), "the tools' grammar")?;
        self.names.insert(key, name.clone());
        Ok(name)
    }

    fn compile(&mut self, start: &str) -> Result<Constraint> {
        self.define("start", start)?;
        Constraint::lark(self.tokenizer, &self.source)
    }
}

/// The tools that `choice` lets the model call, each with a schema that allows only an object.
pub(super) fn callable(mut tools: Vec<Tool>, choice: &ToolChoice) -> Result<Vec<Tool>> {
    let mut names = HashSet::new();
    granted(names.try_reserve(tools.len()), "the tools")?;
    for (index, Tool { name, .. }) in tools.iter().enumerate() {
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_in_name),
            InvalidArgument,
            "tools[{index}]: a name must be 1 to {MAX_NAME_BYTES} letters, digits and _-.:/"
        );
        ensure!(
            names.insert(name),
            InvalidArgument,
            "tools[{index}]: another tool is named {name:?}"
        );
    }
    match choice {
        ToolChoice::Auto => {}
        ToolChoice::None => tools.clear(),
        ToolChoice::Required => {
            ensure!(
                !tools.is_empty(),
                InvalidArgument,
                "tool_choice requires a call, but there are no tools"
            );
        }
        ToolChoice::Named(name) => {
            tools.retain(|tool| tool.name == *name);
            ensure!(
                !tools.is_empty(),
                InvalidArgument,
                "tool_choice names \"{name:.128}\", which is not among the tools"
            );
        }
    }
    tools.iter_mut().try_for_each(close_schema)?;
    Ok(tools)
}

/// A function has no use for an argument that it does not declare, unless it says so.
fn close_schema(
    Tool {
        name, parameters, ..
    }: &mut Tool,
) -> Result<()> {
    if parameters.is_null() || *parameters == json!({}) {
        *parameters = json!({"properties": {}});
    }
    let wrong = || {
        error!(
            InvalidArgument,
            "the parameters of {name:?} must describe an object"
        )
    };
    let keywords = parameters.as_object_mut().ok_or_else(wrong)?;
    if *keywords.entry("type").or_insert("object".into()) != "object" {
        return Err(wrong());
    }
    let is_combined = ["$ref", "allOf", "anyOf", "oneOf"].map(|it| keywords.contains_key(it));
    let is_declared = |key: &Value| {
        let schema = key
            .as_str()
            .and_then(|key| keywords.get("properties")?.get(key));
        schema.is_some()
    };
    let required = keywords.get("required").and_then(Value::as_array);
    let declares_all = required.into_iter().flatten().all(is_declared);
    if keywords.contains_key("properties") && declares_all && !is_combined.contains(&true) {
        keywords
            .entry("additionalProperties")
            .or_insert(false.into());
    }
    Ok(())
}

/// What follows the opener of a reply's calls.
pub(super) fn calls(
    tokenizer: &Tokenizer,
    format: &CallFormat,
    tools: &[Tool],
    several: bool,
) -> Result<Constraint> {
    let compile = |lark: &mut Lark, tools: &[Tool]| {
        let calls = tools.iter().map(|tool| call(lark, format, tool));
        let calls = try_join(calls, " | ")?;
        let call = lark.rule(calls)?;
        let (first, last) = (lark.markup(format.first)?, lark.markup(format.last)?);
        let start = match format.between.filter(|_| several) {
            // A model that starts a new line need not make another call.
            Some(between) => {
                let between = lark.markup(between)?;
                format!("{first} {call} ({between} {call})* {last} SPACE?")
            }
            None => format!("{first} {call} {last}"),
        };
        lark.compile(&start)
    };
    let mut lark = Lark::new(tokenizer);
    let error = match compile(&mut lark, tools) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => return Err(error),
        Err(error) if cfg!(feature = "constraints") && !lark.copies.are_too_many() => error,
        outcome => return outcome,
    };
    // The search for the tool that is to blame has one limit on copies for them all.
    let mut copies = Copies::default();
    for tool in tools {
        let mut alone = Lark {
            copies,
            ..Lark::new(tokenizer)
        };
        match compile(&mut alone, std::slice::from_ref(tool)) {
            Ok(_) => copies = alone.copies,
            Err(_) if alone.copies.are_too_many() => break,
            Err(own) => return Err(own.about(format_args!("the parameters of {:?}", tool.name))),
        }
    }
    Err(error)
}

/// Any text that does not open a call.
pub(super) fn no_calls(tokenizer: &Tokenizer, format: &CallFormat) -> Result<Constraint> {
    let mut lark = Lark::new(tokenizer);
    let leading = (format.leading_openers.iter()).map(|it| format!("/\\s*/ {} ANY", literal(it)));
    let anywhere = (format.openers.iter()).map(|it| format!("ANY {} ANY", literal(it)));
    let opens = lark.terminal(leading.chain(anywhere).collect::<Vec<_>>().join(" | "))?;
    let text = lark.terminal(format!("ANY & ~{opens}"))?;
    lark.compile(&text)
}

fn call(lark: &mut Lark, format: &CallFormat, tool: &Tool) -> Result<String> {
    const ID: &str = "/[0-9A-Za-z]{9}/";
    let arguments = match format.notation {
        Notation::Json => lark.rule(lark::schema(&tool.parameters)?)?,
        notation => values::arguments(lark, notation, &tool.parameters)?,
    };
    let mut parts = Vec::new();
    for element in format.call {
        parts.push(match *element {
            Element::Markup(choices) => {
                let choices = choices.iter().map(|markup| lark.markup(markup));
                format!("({})", choices.collect::<Result<Vec<_>>>()?.join(" |"))
            }
            Element::Name => literal(&tool.name).to_string(),
            Element::Id => ID.into(),
            Element::Arguments => arguments.clone(),
            Element::Object {
                key,
                typed,
                with_id,
            } => {
                let optional = |wanted, body| match wanted {
                    true => format!("({body})?"),
                    false => String::new(),
                };
                let id = format!("{} \"\\\"\" {ID} \"\\\"\"", lark.markup(", \"id\": ")?);
                let name = &tool.name;
                [
                    lark.markup("{")?,
                    optional(typed, lark.markup("\"type\": \"function\",")?),
                    lark.markup(&format!("\"name\": \"{name}\", \"{key}\": "))?,
                    arguments.clone(),
                    optional(with_id, id),
                    lark.markup("}")?,
                ]
                .join(" ")
            }
        });
    }
    lark.rule(parts.join(" "))
}
