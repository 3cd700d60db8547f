//! Reads one tool call in any format.

use serde_json::Value;

use super::cursor::{self, BRACES, Cursor, Fields, Read, Stop};
use super::formats::{CallFormat, Element, Notation, Tags, is_in_name};
use super::schema;
use crate::text::{Tool, ToolCall};

/// A whole call of one of `tools`, with no id.
pub(super) fn read(cursor: &mut Cursor, format: &CallFormat, tools: &[Tool]) -> Read<ToolCall> {
    let find = |name: &str| tools.iter().find(|tool| tool.name == name);
    let (mut tool, mut arguments) = (None, None);
    for element in format.call {
        match element {
            Element::Markup(choices) => _ = cursor.expect_one_of(choices)?,
            Element::Name => tool = find(cursor.word(is_in_name)?),
            Element::Id => _ = cursor.word(is_in_name)?,
            Element::Arguments => {
                let tool = tool.ok_or(Stop::Malformed)?;
                let fields = match format.notation {
                    Notation::Json | Notation::Gemma => cursor.fields(BRACES, 0)?,
                    Notation::Python => cursor.fields(["(", "=", ")"], 0)?,
                    Notation::Tags(tags) => tagged(cursor, tags, &tool.parameters)?,
                };
                arguments = Some(cursor::object(&fields));
            }
            Element::Object { .. } => {
                for (key, json) in cursor.fields(BRACES, 0)? {
                    let text = || serde_json::from_str::<String>(&json).ok();
                    match key.as_str() {
                        "name" => tool = text().and_then(|name| find(&name)),
                        // Models mix the two up, and some put the object's text in a string.
                        "arguments" | "parameters" => {
                            let text = text().unwrap_or(json);
                            let fields = Cursor::new(&text).fields(BRACES, 0);
                            arguments = fields.ok().as_ref().map(cursor::object);
                        }
                        _ => {}
                    }
                }
            }
        }
    }
    let (tool, arguments) = tool.zip(arguments).ok_or(Stop::Malformed)?;
    Ok(ToolCall::new("", &tool.name, arguments))
}

fn tagged(cursor: &mut Cursor, tags: &Tags, parameters: &Value) -> Read<Fields> {
    cursor.list(|cursor| {
        if !cursor.eat(tags.before_key)? {
            return Ok(None);
        }
        let key = cursor.word(cursor::is_in_key)?;
        let is_json = cursor.expect_one_of(&[tags.before_string, tags.before_json])? == 1;
        let types = match tags.before_string == tags.before_json {
            true => schema::types_of_property(parameters, key).map_err(|_| Stop::Starved)?,
            false if is_json => Vec::new(),
            false => vec!["string"],
        };
        let json = if types.contains(&"string") {
            let text = cursor.until(tags.closer)?;
            let text = text.strip_prefix(tags.padding).unwrap_or(text);
            typed(text.strip_suffix(tags.padding).unwrap_or(text), &types)
        } else {
            let json = cursor.value(1)?;
            cursor.expect(tags.closer)?;
            json
        };
        Ok(Some((key.into(), json)))
    })
}

/// The JSON for `text`, which is a string unless it spells a value of another of `types`.
fn typed(text: &str, types: &[&str]) -> String {
    let json = cursor::from_python(text.trim_ascii());
    let is_allowed = |value: &Value| types.iter().any(|kind| schema::is_of_type(value, kind));
    match serde_json::from_str::<Value>(json) {
        Ok(value) if !value.is_string() && is_allowed(&value) => json.into(),
        _ => cursor::quote(text),
    }
}
