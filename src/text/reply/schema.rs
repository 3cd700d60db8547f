//! Takes a JSON Schema apart, for the notations that are not JSON.

use serde_json::{Map, Value};

pub(crate) use super::cursor::is_in_key;
use crate::error::{Result, TryClone, ensure, error, excerpt, ok_unless_starved, try_push};
use crate::text::{MAX_COPIED_BYTES, json, room_of, room_of_fields};

const TYPES: [&str; 7] = [
    "string", "number", "integer", "boolean", "null", "array", "object",
];
/// These say nothing about which values are valid.
const NOTES: [&str; 12] = [
    "$comment",
    "$defs",
    "$id",
    "$schema",
    "default",
    "definitions",
    "deprecated",
    "description",
    "examples",
    "readOnly",
    "title",
    "writeOnly",
];
const PURPOSE: &str = "the tools' schemas";
const MAX_DEPTH: usize = 32;
const MAX_STEPS: usize = 4096;

type Keywords = Map<String, Value>;

/// One way to satisfy a schema: a single type, with no reference or combination at its top.
#[derive(Debug)]
pub(crate) struct Alternative {
    pub kind: &'static str,
    pub keywords: Keywords,
}

impl Alternative {
    /// The only values that are allowed, if it lists them.
    pub fn choices(&self) -> Option<impl Iterator<Item = &Value>> {
        let choices = match self.keywords.get("const") {
            Some(only) => std::slice::from_ref(only),
            None => self.keywords.get("enum")?.as_array()?,
        };
        Some(choices.iter().filter(|value| is_of_type(value, self.kind)))
    }

    pub fn count(&self, keyword: &str) -> Option<u64> {
        // JSON Schema takes 5.0 for an integer.
        let count = self.keywords.get(keyword)?.as_f64()?;
        (count >= 0.0 && count.fract() == 0.0).then_some(count as u64)
    }
}

/// What has been copied from some schemas. References and combinations make a small one large.
#[derive(Default)]
pub(crate) struct Copies {
    bytes: usize,
}

impl Copies {
    pub fn of(&mut self, value: &Value) -> Result<Value> {
        self.add(room_of(value))?;
        value.try_clone()
    }

    pub fn of_keywords(&mut self, keywords: &Keywords) -> Result<Keywords> {
        self.add(room_of_fields(keywords))?;
        keywords.try_clone()
    }

    pub fn are_too_many(&self) -> bool {
        self.bytes > MAX_COPIED_BYTES
    }

    /// Other work counts too, as the bytes that could be copied in its time.
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        ensure!(
            !self.are_too_many(),
            Unsupported,
            "the tools' schemas take over {MAX_COPIED_BYTES} bytes once their references and combinations are written out"
        );
        Ok(())
    }
}

/// The ways to satisfy `schema`, whose references point into `root`.
pub(crate) fn alternatives(
    root: &Value,
    schema: &Value,
    copies: &mut Copies,
) -> Result<Vec<Alternative>> {
    let mut alternatives = Vec::new();
    for keywords in (Flattener {
        root,
        steps: 0,
        copies,
    })
    .flatten(schema, 0)?
    {
        let mut kinds = match keywords.get("type") {
            Some(named) => named_types(named),
            None if keywords.contains_key("properties") => vec!["object"],
            None if keywords.contains_key("items") => vec!["array"],
            None => TYPES.to_vec(),
        };
        if kinds.contains(&"number") {
            kinds.retain(|&kind| kind != "integer");
        }
        for kind in kinds {
            copies.add(room_of(&Value::Null))?;
            let keywords = copies.of_keywords(&keywords)?;
            try_push(&mut alternatives, Alternative { kind, keywords }, PURPOSE)?;
        }
    }
    alternatives.retain(|way| {
        way.choices()
            .is_none_or(|mut choices| choices.next().is_some())
    });
    Ok(alternatives)
}

/// The types that the argument `key` may have. All of them, where the schema does not say.
pub(super) fn types_of_property(parameters: &Value, key: &str) -> Result<Vec<&'static str>> {
    let mut copies = Copies::default();
    let mut ways_of = |schema: &Value| {
        ok_unless_starved(alternatives(parameters, schema, &mut copies))
            .map(Option::unwrap_or_default)
    };
    let mut types = Vec::new();
    for object in ways_of(parameters)? {
        let get = |keyword| object.keywords.get(keyword);
        let declared = get("properties").and_then(|properties| properties.get(key));
        if let Some(schema) = declared.or(get("additionalProperties")) {
            for Alternative { kind, .. } in ways_of(schema)? {
                if !types.contains(&kind) {
                    types.push(kind);
                }
            }
        }
    }
    if types.is_empty() {
        types.extend(TYPES);
    }
    Ok(types)
}

pub(super) fn is_of_type(value: &Value, kind: &str) -> bool {
    match value {
        Value::Null => kind == "null",
        Value::Bool(_) => kind == "boolean",
        Value::Number(number) => kind == "number" || (kind == "integer" && !number.is_f64()),
        Value::String(_) => kind == "string",
        Value::Array(_) => kind == "array",
        Value::Object(_) => kind == "object",
    }
}

/// An integer is a number too.
fn named_types(named: &Value) -> Vec<&'static str> {
    let names = named
        .as_array()
        .map_or(std::slice::from_ref(named), Vec::as_slice);
    let has = |kind: &str| names.iter().any(|name| name == kind);
    let is_named = |kind: &&str| has(kind) || (*kind == "integer" && has("number"));
    TYPES.into_iter().filter(is_named).collect()
}

struct Flattener<'a> {
    root: &'a Value,
    steps: usize,
    copies: &'a mut Copies,
}

impl Flattener<'_> {
    fn flatten(&mut self, schema: &Value, depth: usize) -> Result<Vec<Keywords>> {
        self.step(depth)?;
        let keywords = match schema {
            Value::Bool(false) => return Ok(Vec::new()),
            Value::Bool(true) => return Ok(vec![Keywords::new()]),
            Value::Object(keywords) => keywords,
            _ => return Err(error!(InvalidArgument, "a schema must be an object")),
        };
        let mut own = Keywords::new();
        let mut conditions = Vec::new();
        for (keyword, value) in keywords {
            self.copies.add(keyword.len())?;
            let parts = value.as_array().into_iter().flatten();
            match keyword.as_str() {
                "$ref" => {
                    let pointer = value.as_str().and_then(|target| target.strip_prefix('#'));
                    json::check_pointer_len(pointer.unwrap_or_default())?;
                    self.copies.add(pointer.map_or(0, str::len))?;
                    let target = pointer.and_then(|pointer| self.root.pointer(pointer));
                    let target = target
                        .ok_or_else(|| error!(InvalidArgument, "the $ref {value} leads nowhere"))?;
                    conditions.push(self.flatten(target, depth + 1)?);
                }
                "allOf" => {
                    for part in parts {
                        conditions.push(self.flatten(part, depth + 1)?);
                    }
                }
                "anyOf" | "oneOf" => {
                    let mut ways = Vec::new();
                    for part in parts {
                        ways.extend(self.flatten(part, depth + 1)?);
                    }
                    conditions.push(ways);
                }
                note if NOTES.contains(&note) => {}
                _ => _ = own.insert(keyword.try_clone()?, self.copies.of(value)?),
            }
        }
        let mut ways = vec![own];
        for condition in conditions {
            let mut merged = Vec::new();
            for way in &ways {
                for other in &condition {
                    self.step(depth)?;
                    self.copies.add(room_of_fields(other))?;
                    merged.push(merge(self.copies.of_keywords(way)?, other)?);
                }
            }
            ways = merged;
        }
        Ok(ways)
    }

    fn step(&mut self, depth: usize) -> Result<()> {
        self.steps += 1;
        ensure!(
            depth <= MAX_DEPTH && self.steps <= MAX_STEPS,
            Unsupported,
            "the schema's $ref, allOf, anyOf and oneOf are circular, over {MAX_DEPTH} deep, or have over {MAX_STEPS} combinations"
        );
        self.copies.add(room_of(&Value::Null))
    }
}

/// The keywords that demand all that both do.
fn merge(mut keywords: Keywords, others: &Keywords) -> Result<Keywords> {
    for (keyword, other) in others {
        let Some(own) = keywords.get_mut(keyword) else {
            keywords.insert(keyword.try_clone()?, other.try_clone()?);
            continue;
        };
        match (keyword.as_str(), own, other) {
            (_, own, _) if own == other => {}
            ("type", own, _) => {
                let (mut kinds, allowed) = (named_types(own), named_types(other));
                kinds.retain(|kind| allowed.contains(kind));
                *own = kinds.into();
            }
            ("required", Value::Array(own), Value::Array(more)) => {
                for name in more {
                    try_push(own, name.try_clone()?, PURPOSE)?;
                }
            }
            ("properties", Value::Object(own), Value::Object(more)) => {
                for (key, schema) in more {
                    match own.get_mut(key) {
                        Some(known) if known == schema => {}
                        Some(known) => demand_too(known, schema.try_clone()?)?,
                        None => _ = own.insert(key.try_clone()?, schema.try_clone()?),
                    }
                }
            }
            _ => {
                return Err(error!(
                    Unsupported,
                    "two values of {:?} cannot be combined in this model's tool calls",
                    excerpt(keyword)
                ));
            }
        }
    }
    Ok(keywords)
}

/// Any number of merges must leave `schema` shallow, since it is copied and dropped by recursion.
fn demand_too(schema: &mut Value, other: Value) -> Result<()> {
    let alone = schema
        .as_object_mut()
        .filter(|keywords| keywords.len() == 1);
    match alone.and_then(|keywords| keywords.get_mut("allOf")) {
        Some(Value::Array(parts)) => try_push(parts, other, PURPOSE)?,
        _ => *schema = json::object([("allOf", Value::Array(vec![schema.take(), other]))]),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_count_is_any_whole_number() {
        for (limit, count) in [
            (json!(3), Some(3)),
            (json!(3.0), Some(3)),
            (json!(2.5), None),
            (json!(-1), None),
        ] {
            let schema = json!({"type": "array", "maxItems": limit});
            assert_eq!(ways(&schema)[0].count("maxItems"), count);
        }
    }

    #[test]
    fn merging_a_property_many_times_leaves_it_shallow() {
        let bounds = Vec::from_iter((0..100).map(|least| json!({"minimum": least})));
        let parts = bounds
            .iter()
            .map(|bound| json!({"properties": {"a": bound}}));
        let merged = ways(&json!({"allOf": Value::from_iter(parts)}));
        assert_eq!(
            merged[0].keywords["properties"],
            json!({"a": {"allOf": bounds}})
        );
    }

    fn ways(schema: &Value) -> Vec<Alternative> {
        alternatives(schema, schema, &mut Copies::default()).unwrap()
    }
}
