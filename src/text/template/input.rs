//! All that a caller hands to a template, none of which may become a marker.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Map, Value};

use super::engine::MAX_OUTPUT_BYTES;
use super::values::MAX_DEPTH;
use super::{Message, PromptOptions};
use crate::error::{Result, ensure, error};
use crate::text::check_json_size;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Input {
    pub turns: Vec<Turn>,
    /// The functions, each with its name, description and parameters.
    pub tools: Vec<Value>,
    pub variables: Map<String, Value>,
    pub instruction: String,
    /// The start of the reply, where the caller gives it.
    pub started: Option<Turn>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Turn {
    pub role: String,
    pub content: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    pub call_id: String,
}

#[derive(Clone, Debug, PartialEq)]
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

impl Input {
    pub fn new(messages: &[Message], options: &PromptOptions) -> Result<Self> {
        check_size(messages, options)?;
        let turns = messages.iter().enumerate().map(|(index, message)| {
            turn(message).map_err(|error| error.about(format_args!("messages[{index}]")))
        });
        let mut turns: Vec<Turn> = turns.collect::<Result<_>>()?;
        let is_open = |last: &mut Turn| last.role == "assistant" && last.calls.is_empty();
        let started = turns.pop_if(|last| options.continue_last && is_open(last));
        ensure!(
            started.is_some() || !options.continue_last,
            InvalidArgument,
            "to be continued, the last message must be the assistant's and have no tool calls"
        );
        let tools = options.tools.iter().map(|tool| {
            let mut function = tool.to_json()["function"].take();
            // Templates look inside it without asking whether it is there.
            if !tool.parameters.is_object() {
                function["parameters"] = serde_json::json!({"type": "object", "properties": {}});
            }
            function
        });
        Ok(Self {
            turns,
            tools: tools.collect(),
            variables: options.variables.clone(),
            instruction: options.instruction.clone(),
            started,
        })
    }

    /// Shows `visit` each text that [`Self::map`] would change.
    pub fn each_text(&self, visit: &mut dyn FnMut(&str)) {
        for turn in self.turns.iter().chain(&self.started) {
            for text in [&turn.content, &turn.reasoning, &turn.call_id] {
                visit(text);
            }
            for call in &turn.calls {
                visit(&call.id);
                visit(&call.name);
                visit_fields(&call.arguments, visit);
            }
        }
        for value in self.tools.iter().chain(self.variables.values()) {
            visit_value(value, visit);
        }
        visit(&self.instruction);
    }

    /// A copy in which `change` has been applied to every text but the roles.
    pub fn map(&self, change: &mut dyn FnMut(&str) -> String) -> Self {
        let mut input = self.clone();
        for turn in input.turns.iter_mut().chain(&mut input.started) {
            for text in [&mut turn.content, &mut turn.reasoning, &mut turn.call_id] {
                *text = change(text);
            }
            for call in &mut turn.calls {
                (call.id, call.name) = (change(&call.id), change(&call.name));
                map_fields(&mut call.arguments, change);
            }
        }
        for value in input.tools.iter_mut().chain(input.variables.values_mut()) {
            map_value(value, change);
        }
        input.instruction = change(&input.instruction);
        input
    }
}

fn turn(message: &Message) -> Result<Turn> {
    let calls = message.tool_calls.iter().enumerate().map(|(index, call)| {
        let arguments = match call.arguments.trim() {
            "" => Map::new(),
            text => serde_json::from_str(&quote_huge_numbers(text)).map_err(|error| {
                error!(
                    InvalidArgument,
                    "the arguments of tool_calls[{index}] are not a JSON object: {:.200}",
                    error.to_string()
                )
            })?,
        };
        Ok(Call {
            id: call.id.clone(),
            name: call.name.clone(),
            arguments,
        })
    });
    Ok(Turn {
        calls: calls.collect::<Result<_>>()?,
        reasoning: message.reasoning.clone(),
        call_id: message.tool_call_id.clone(),
        ..Turn::new(&message.role, &message.content)
    })
}

/// A model may write a number that no double holds. As a string, it can still be history.
fn quote_huge_numbers(mut rest: &str) -> String {
    let mut json = String::with_capacity(rest.len());
    while let Some(start) = rest.find(|sign: char| matches!(sign, '"' | '-' | '0'..='9')) {
        let mut values = Deserializer::from_str(&rest[start..]).into_iter::<IgnoredAny>();
        if !matches!(values.next(), Some(Ok(_))) {
            break;
        }
        let end = start + values.byte_offset();
        let value = &rest[start..end];
        let is_huge = !value.starts_with('"') && serde_json::from_str::<f64>(value).is_err();
        let quote = if is_huge { "\"" } else { "" };
        json.extend([&rest[..start], quote, value, quote]);
        rest = &rest[end..];
    }
    json + rest
}

/// Bounds what is about to be copied.
fn check_size(messages: &[Message], options: &PromptOptions) -> Result<()> {
    let mut bytes = options.instruction.len();
    bytes += messages.iter().map(Message::bytes).sum::<usize>();
    for tool in &options.tools {
        bytes += tool.name.len() + tool.description.len() + size(&tool.parameters, 0)?;
    }
    for (name, value) in &options.variables {
        bytes += name.len() + size(value, 0)?;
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

fn size(value: &Value, depth: usize) -> Result<usize> {
    ensure!(
        depth <= MAX_DEPTH,
        InvalidArgument,
        "a tool's schema or a template's variable is more than {MAX_DEPTH} levels deep"
    );
    let field = |(key, field): (&String, _)| Ok(key.len() + size(field, depth + 1)?);
    let inside: Result<usize> = match value {
        Value::String(text) => Ok(text.len()),
        Value::Array(items) => items.iter().map(|item| size(item, depth + 1)).sum(),
        Value::Object(fields) => fields.iter().map(field).sum(),
        _ => Ok(0),
    };
    Ok(1 + inside?)
}

fn visit_value(value: &Value, visit: &mut dyn FnMut(&str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter().for_each(|item| visit_value(item, visit)),
        Value::Object(fields) => visit_fields(fields, visit),
        _ => {}
    }
}

fn visit_fields(fields: &Map<String, Value>, visit: &mut dyn FnMut(&str)) {
    for (key, value) in fields {
        visit_value(value, visit);
        visit(key);
    }
}

fn map_value(value: &mut Value, change: &mut dyn FnMut(&str) -> String) {
    match value {
        Value::String(text) => *text = change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| map_value(item, change)),
        Value::Object(fields) => map_fields(fields, change),
        _ => {}
    }
}

fn map_fields(fields: &mut Map<String, Value>, change: &mut dyn FnMut(&str) -> String) {
    for (key, mut value) in std::mem::take(fields) {
        map_value(&mut value, change);
        fields.insert(change(&key), value);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A text that only one of them reached could smuggle a marker in.
    #[test]
    fn the_texts_that_are_visited_are_those_that_are_mapped() {
        let fields = |value: Value| value.as_object().unwrap().clone();
        let turn = |n: u8| Turn {
            role: "user".into(),
            content: format!("content{n}"),
            reasoning: format!("reasoning{n}"),
            calls: vec![Call {
                id: format!("id{n}"),
                name: format!("name{n}"),
                arguments: fields(json!({"a": ["b", {"c": "d"}, 1]})),
            }],
            call_id: format!("answers{n}"),
        };
        let input = Input {
            turns: vec![turn(1)],
            tools: vec![json!({"e": {"f": ["g"]}})],
            variables: fields(json!({"variable": [{"h": "i"}]})),
            instruction: "instruction".into(),
            started: Some(turn(2)),
        };
        let (mut visited, mut mapped) = (Vec::new(), Vec::new());
        input.each_text(&mut |text| visited.push(text.to_owned()));
        input.map(&mut |text| {
            mapped.push(text.to_owned());
            text.into()
        });
        assert_eq!(visited, mapped);
        assert_eq!(visited.len(), 2 * 9 + 3 + 2 + 1);
    }
}
