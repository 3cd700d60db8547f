//! All that a caller hands to a template, none of which may become a marker.

use std::fmt::Display;

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Map, Value};

use super::engine::MAX_OUTPUT_BYTES;
use super::values::MAX_DEPTH;
use super::{Message, PromptOptions, Tool};
use crate::error::{
    Result, TryClone, ensure, error, excerpt, try_append, try_clone_each, try_collect, try_push,
};
use crate::text::{check_json_size, json};

#[derive(Debug, Default)]
pub(super) struct Input {
    pub turns: Vec<Turn>,
    /// The functions, each with its name, description and parameters.
    pub tools: Vec<Value>,
    pub variables: Map<String, Value>,
    pub instruction: String,
    /// The start of the reply, where the caller gives it.
    pub started: Option<Turn>,
}

#[derive(Debug, Default)]
pub(super) struct Turn {
    pub role: String,
    pub content: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    pub call_id: String,
}

#[derive(Debug)]
pub(super) struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Map<String, Value>,
}

impl Turn {
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            ..Self::default()
        }
    }
}

impl TryClone for Turn {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            role: self.role.try_clone()?,
            content: self.content.try_clone()?,
            reasoning: self.reasoning.try_clone()?,
            calls: self.calls.try_clone()?,
            call_id: self.call_id.try_clone()?,
        })
    }
}

impl TryClone for Call {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            id: self.id.try_clone()?,
            name: self.name.try_clone()?,
            arguments: self.arguments.try_clone()?,
        })
    }
}

/// Gives a text's replacement, if it is to have one.
type Change<'a> = dyn FnMut(&str) -> Result<Option<String>> + 'a;

impl Input {
    pub fn new(messages: &[Message], options: &PromptOptions) -> Result<Self> {
        check_size(messages, options)?;
        let turns = messages.iter().enumerate().map(|(index, message)| {
            turn(message).map_err(|error| error.about(format_args!("messages[{index}]")))
        });
        let mut turns = try_collect(turns, "the messages")?;
        let is_open = |last: &mut Turn| last.role == "assistant" && last.calls.is_empty();
        let started = turns.pop_if(|last| options.continue_last && is_open(last));
        ensure!(
            started.is_some() || !options.continue_last,
            InvalidArgument,
            "to be continued, the last message must be the assistant's and have no tool calls"
        );
        Ok(Self {
            turns,
            tools: try_collect(options.tools.iter().map(function), "the tools")?,
            variables: options.variables.try_clone()?,
            instruction: options.instruction.try_clone()?,
            started,
        })
    }

    /// A copy that ends after `count` turns.
    pub fn first_turns(&self, count: usize) -> Result<Self> {
        Ok(Self {
            turns: try_clone_each(&self.turns[..count])?,
            tools: self.tools.try_clone()?,
            variables: self.variables.try_clone()?,
            instruction: self.instruction.try_clone()?,
            started: None,
        })
    }

    /// Shows `change` every text but the roles.
    pub fn change_texts(&mut self, change: &mut Change) -> Result<()> {
        for turn in self.turns.iter_mut().chain(&mut self.started) {
            for text in [&mut turn.content, &mut turn.reasoning, &mut turn.call_id] {
                change_text(text, change)?;
            }
            for call in &mut turn.calls {
                change_text(&mut call.id, change)?;
                change_text(&mut call.name, change)?;
                change_fields(&mut call.arguments, change)?;
            }
        }
        for value in self.tools.iter_mut().chain(self.variables.values_mut()) {
            change_value(value, change)?;
        }
        change_text(&mut self.instruction, change)
    }
}

impl TryClone for Input {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            started: self.started.try_clone()?,
            ..self.first_turns(self.turns.len())?
        })
    }
}

fn function(tool: &Tool) -> Result<Value> {
    let parameters = match tool.parameters.is_object() {
        true => tool.parameters.try_clone()?,
        // Templates look inside it without asking whether it is there.
        false => serde_json::json!({"type": "object", "properties": {}}),
    };
    Ok(json::object([
        ("name", json::string(&tool.name)?),
        ("description", json::string(&tool.description)?),
        ("parameters", parameters),
    ]))
}

fn turn(message: &Message) -> Result<Turn> {
    let calls = message.tool_calls.iter().enumerate().map(|(index, call)| {
        Ok(Call {
            id: call.id.try_clone()?,
            name: call.name.try_clone()?,
            arguments: arguments(call.arguments.trim(), index)?,
        })
    });
    Ok(Turn {
        role: message.role.try_clone()?,
        content: message.content.try_clone()?,
        reasoning: message.reasoning.try_clone()?,
        calls: try_collect(calls, "a message's calls")?,
        call_id: message.tool_call_id.try_clone()?,
    })
}

fn arguments(text: &str, index: usize) -> Result<Map<String, Value>> {
    if text.is_empty() {
        return Ok(Map::new());
    }
    let wrong = |cause: &dyn Display| {
        error!(
            InvalidArgument,
            "the arguments of tool_calls[{index}] are not a JSON object: {cause}"
        )
    };
    match json::parse(quote_huge_numbers(text)?.as_bytes(), |cause| wrong(&cause))? {
        Value::Object(fields) => Ok(fields),
        _ => Err(wrong(&excerpt(text))),
    }
}

/// A model may write a number that no double holds. As a string, it can still be history.
fn quote_huge_numbers(mut rest: &str) -> Result<String> {
    let mut json = String::new();
    while let Some(start) = rest.find(|sign: char| matches!(sign, '"' | '-' | '0'..='9')) {
        let mut values = Deserializer::from_str(&rest[start..]).into_iter::<IgnoredAny>();
        if !matches!(values.next(), Some(Ok(_))) {
            break;
        }
        let end = start + values.byte_offset();
        let value = &rest[start..end];
        let is_huge = !value.starts_with('"') && serde_json::from_str::<f64>(value).is_err();
        let quote = if is_huge { "\"" } else { "" };
        try_append(&mut json, &[&rest[..start], quote, value, quote])?;
        rest = &rest[end..];
    }
    try_append(&mut json, &[rest]).map(|()| json)
}

/// Bounds what is about to be copied.
fn check_size(messages: &[Message], options: &PromptOptions) -> Result<()> {
    let mut bytes = options.instruction.len();
    bytes += messages.iter().map(Message::bytes).sum::<usize>();
    for tool in &options.tools {
        bytes += tool.name.len() + tool.description.len() + bytes_of(&tool.parameters)?;
    }
    for (name, value) in &options.variables {
        bytes += name.len() + bytes_of(value)?;
    }
    ensure!(
        bytes <= MAX_OUTPUT_BYTES,
        InvalidArgument,
        "the messages have {bytes} bytes, and the limit is {MAX_OUTPUT_BYTES}"
    );
    let calls = messages.iter().flat_map(|turn| &turn.tool_calls);
    check_json_size(
        calls.map(|call| call.arguments.as_bytes()),
        "the calls' arguments",
    )
}

fn bytes_of(value: &Value) -> Result<usize> {
    let size = json::Size::of(value);
    ensure!(
        size.depth <= MAX_DEPTH,
        InvalidArgument,
        "a tool's schema or a template's variable is more than {MAX_DEPTH} levels deep"
    );
    Ok(size.values + size.text_bytes)
}

fn change_text(text: &mut String, change: &mut Change) -> Result<()> {
    if let Some(changed) = change(text)? {
        *text = changed;
    }
    Ok(())
}

fn change_value(value: &mut Value, change: &mut Change) -> Result<()> {
    match value {
        Value::String(text) => change_text(text, change),
        Value::Array(items) => (items.iter_mut()).try_for_each(|item| change_value(item, change)),
        Value::Object(fields) => change_fields(fields, change),
        _ => Ok(()),
    }
}

fn change_fields(fields: &mut Map<String, Value>, change: &mut Change) -> Result<()> {
    let mut renamed = Vec::new();
    for (place, (key, value)) in fields.iter_mut().enumerate() {
        change_value(value, change)?;
        if let Some(changed) = change(key)? {
            try_push(&mut renamed, (place, changed), "an object's keys")?;
        }
    }
    if !renamed.is_empty() {
        let mut renamed = renamed.into_iter().peekable();
        for (place, (key, value)) in std::mem::take(fields).into_iter().enumerate() {
            let changed = renamed.next_if(|&(at, _)| at == place);
            fields.insert(changed.map_or(key, |(_, changed)| changed), value);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A text that it did not reach could smuggle a marker in.
    #[test]
    fn every_text_but_a_role_can_be_changed() {
        let input = |a: &str| {
            let fields = |value: Value| value.as_object().unwrap().clone();
            let turn = || Turn {
                role: "a".into(),
                content: a.into(),
                reasoning: a.into(),
                calls: vec![Call {
                    id: a.into(),
                    name: a.into(),
                    arguments: fields(json!({"first": 1, a: [a, {a: a}], "last": a})),
                }],
                call_id: a.into(),
            };
            Input {
                turns: vec![turn()],
                tools: vec![json!({a: {a: [a]}})],
                variables: fields(json!({"variable": [{a: a}]})),
                instruction: a.into(),
                started: Some(turn()),
            }
        };
        let mut changed = input("a").try_clone().unwrap();
        (changed.change_texts(&mut |text| Ok((text == "a").then(|| "b".into())))).unwrap();
        assert_eq!(format!("{changed:?}"), format!("{:?}", input("b")));
    }
}
