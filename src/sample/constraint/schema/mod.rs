//! Rewrites a JSON Schema as one that llguidance enforces exactly, or refuses it.
//!
//! The result has only keywords that llguidance implements, and only references to its own `$defs`,
//! so nothing is ignored or fetched. It may allow less than the original, but never more.

mod cost;
mod keywords;
mod limits;
mod references;

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use crate::error::{
    Error, Result, TryClone, error, granted, try_collect, try_format, try_push, try_string,
    try_write,
};
use crate::text::json;
use keywords::Role;
use limits::Totals;

/// At most one space, or one line break and an indent, between two of JSON's tokens.
const WHITESPACE: &str = r"\x20|\n[\x20\t]{0,32}";

const PURPOSE: &str = "the schema";

type Object = Map<String, Value>;

pub(super) fn to_lark(schema: &Value) -> Result<String> {
    limits::check_depth(schema)?;
    let mut rewriter = Rewriter {
        root: schema,
        definitions: Vec::new(),
        indexes: HashMap::new(),
        totals: Totals::default(),
    };
    rewriter.define(String::new(), false)?;
    let definitions = rewriter.definitions;
    references::check_endings(&definitions)?;
    cost::check(&definitions, rewriter.totals.counts_properties)?;

    let schemas = definitions.into_iter().map(|definition| definition.schema);
    let numbered: Object = (0..).map(|n: usize| n.to_string()).zip(schemas).collect();
    let mut whole = json::object([
        ("$ref", references::to(0).into()),
        ("$defs", numbered.into()),
    ]);
    // With `\u`, an extra property could spell a listed one's name and override it. So that is
    // allowed only for a schema that has a character which needs it.
    let text = try_format!("{whole}")?;
    let needs_u = text.contains(r"\u00") || text.contains('\x7f');
    let escapes = if needs_u { r#"nrbtf\"u"# } else { r#"nrbtf\""# };
    whole["x-guidance"] =
        json!({"whitespace_pattern": WHITESPACE, "json_allowed_escapes": escapes});
    try_format!("%json {whole}")
}

/// The root, or the target of a `$ref`.
struct Definition {
    pointer: String,
    schema: Value,
}

struct Rewriter<'a> {
    root: &'a Value,
    definitions: Vec<Definition>,
    indexes: HashMap<(String, bool), usize>,
    totals: Totals,
}

/// Where a subschema is.
#[derive(Clone, Copy)]
struct Place<'a> {
    outer: Option<&'a Place<'a>>,
    step: &'a str,
    /// Whether another subschema also has a say about the value, so that this one must stay open.
    is_shared: bool,
}

impl<'a> Place<'a> {
    fn inner(&'a self, step: &'a str) -> Self {
        Self {
            outer: Some(self),
            step,
            ..*self
        }
    }

    fn pointer(&self) -> Result<String> {
        let Some(outer) = self.outer else {
            return try_string(self.step);
        };
        let mut pointer = outer.pointer()?;
        try_write(
            &mut pointer,
            format_args!("/{}", references::escape(self.step)),
        )?;
        Ok(pointer)
    }

    fn locate(&self, error: Error) -> Error {
        match self.pointer() {
            Ok(pointer) => error.about(format_args!("at #{pointer}")),
            Err(starved) => starved,
        }
    }

    fn expected(&self, what: &str) -> Error {
        self.locate(error!(InvalidArgument, "expected {what}"))
    }
}

impl Rewriter<'_> {
    /// The index of the definition for what `pointer` names.
    fn define(&mut self, pointer: String, is_shared: bool) -> Result<usize> {
        let (key, index) = ((pointer.try_clone()?, is_shared), self.definitions.len());
        if let Some(&index) = self.indexes.get(&key) {
            return Ok(index);
        }
        granted(self.indexes.try_reserve(1), PURPOSE)?;
        self.indexes.insert(key, index);
        let definition = Definition {
            pointer: pointer.try_clone()?,
            schema: Value::Null,
        };
        try_push(&mut self.definitions, definition, PURPOSE)?;
        let place = Place {
            outer: None,
            step: &pointer,
            is_shared,
        };
        let target = self.root.pointer(&pointer).unwrap_or(&Value::Null);
        self.definitions[index].schema = self.rewrite(target, place)?;
        Ok(index)
    }

    fn rewrite(&mut self, schema: &Value, mut place: Place<'_>) -> Result<Value> {
        self.totals.count(1)?;
        let schema = match schema {
            Value::Bool(_) => return Ok(schema.clone()),
            Value::Object(schema) => schema,
            _ => return Err(place.expected("a schema, which is an object, true or false")),
        };
        let is_tagged = references::has_tagged_options(schema, self.root)?;
        place.is_shared |= keywords::combines(schema) || schema.contains_key("oneOf") && !is_tagged;

        let mut rewritten = Object::new();
        for (keyword, value) in schema {
            let place = place.inner(keyword);
            let role = keywords::role(keyword, value).map_err(|error| place.locate(error))?;
            let keyword = match keyword.as_str() {
                "oneOf" if is_tagged => "anyOf",
                "items" if value.is_array() => "prefixItems",
                "additionalItems" if schema.get("items").is_some_and(Value::is_array) => "items",
                "additionalItems" => continue,
                keyword => keyword,
            };
            if role != Role::Annotation {
                let value = self.rewrite_value(role, keyword, value, place)?;
                let is_new = rewritten.insert(keyword.to_owned(), value).is_none();
                if !is_new {
                    return Err(place.expected("one list of items, but there are two"));
                }
            }
        }
        keywords::tighten(&mut rewritten).map_err(|error| place.locate(error))?;
        if !place.is_shared {
            keywords::close(&mut rewritten)?;
        }
        Ok(rewritten.into())
    }

    fn rewrite_value(
        &mut self,
        role: Role,
        keyword: &str,
        value: &Value,
        place: Place<'_>,
    ) -> Result<Value> {
        match (role, value) {
            (Role::Schema, _) => self.rewrite(value, place),
            (Role::Schemas, Value::Array(schemas)) => {
                let rewritten = (schemas.iter().enumerate())
                    .map(|(index, schema)| self.rewrite(schema, place.inner(&index.to_string())));
                try_collect(rewritten, PURPOSE).map(Value::Array)
            }
            (Role::Schemas, _) => Err(place.expected("an array of schemas")),
            (Role::NamedSchemas, Value::Object(schemas)) => (schemas.iter())
                .map(|(name, schema)| {
                    if keyword == "patternProperties" {
                        self.totals.check_name_pattern(name, place)?;
                    }
                    self.totals.count_bytes(name.len())?;
                    Ok((name.try_clone()?, self.rewrite(schema, place.inner(name))?))
                })
                .collect::<Result<_>>()
                .map(Value::Object),
            (Role::NamedSchemas, _) => Err(place.expected("an object of schemas")),
            (Role::Reference, Value::String(reference)) => {
                let pointer = references::resolve(reference, &place.pointer()?, self.root)
                    .map_err(|error| place.locate(error))?;
                Ok(references::to(self.define(pointer, place.is_shared)?).into())
            }
            (Role::Reference, _) => Err(place.expected("a string")),
            _ => {
                self.totals.add_plain(keyword, value, place)?;
                keywords::checked(keyword, value).map_err(|error| place.locate(error))
            }
        }
    }
}
