//! The grammar of arguments in the notations that are not JSON. Whatever in them is written as JSON
//! is left to the compiler of JSON Schemas.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::grammar::Lark;
use super::strings;
use crate::error::{
    Result, ensure, error, granted, ok_unless_starved, try_collect, try_format, try_join, try_push,
    try_write,
};
use crate::sample::lark::{self, literal};
use crate::sample::{Constraint, Grammar};
use crate::text::json;
use crate::text::reply::formats::{GEMMA_QUOTE, Notation, Tags};
use crate::text::reply::schema::{self, Alternative};
use crate::text::reply::writing;

/// The keywords that these grammars cannot enforce, by the type that they apply to.
const UNENFORCED: [(&str, &[&str]); 3] = [
    ("", &["if", "not", "$dynamicRef"]),
    (
        "array",
        &["contains", "prefixItems", "unevaluatedItems", "uniqueItems"],
    ),
    (
        "object",
        &[
            "dependencies",
            "dependentRequired",
            "dependentSchemas",
            "maxProperties",
            "minProperties",
            "patternProperties",
            "propertyNames",
        ],
    ),
];
const PURPOSE: &str = "the tools' grammar";
const MAX_SCHEMAS: usize = 4096;
/// What writing a field's rules counts as, and checking a JSON Schema, which starts a thread.
const FIELD_BYTES: usize = 1 << 10;
const JSON_BYTES: usize = 16 << 10;
const COMMA: &str = "\",\" \" \"?";

/// The rule for a call's arguments.
pub(super) fn arguments(lark: &mut Lark, notation: Notation, root: &Value) -> Result<String> {
    // It is read as `anyOf`, which that compiler allows only where the two mean the same.
    let text = try_format!("{root}")?;
    if text.contains("\"oneOf\":") {
        Constraint::new(lark.tokenizer, &Grammar::JsonSchema(text))?;
    }
    let mut values = Values {
        lark,
        notation,
        root,
        rules: HashMap::new(),
        json_rules: HashMap::new(),
        waiting: Vec::new(),
    };
    let mut bodies = Vec::new();
    for way in schema::alternatives(root, root, &mut values.lark.copies)? {
        check(&way)?;
        ensure!(
            way.choices().is_none(),
            Unsupported,
            "const and enum cannot apply to all the arguments in this model's tool calls"
        );
        try_push(&mut bodies, values.object(&way, true)?, PURPOSE)?;
    }
    ensure!(
        !bodies.is_empty(),
        InvalidArgument,
        "no arguments satisfy the schema"
    );
    // A queue and not recursion, since references may form a long chain.
    while let Some((name, ways)) = values.waiting.pop() {
        let bodies = ways.iter().map(|way| values.value(way));
        let body = try_join(bodies, " | ")?;
        values.lark.define(&name, &body)?;
    }
    lark.rule(try_join(bodies.iter().map(Ok), " | ")?)
}

struct Values<'a, 'b> {
    lark: &'a mut Lark<'b>,
    notation: Notation,
    root: &'a Value,
    /// The rule for each schema, by its text.
    rules: HashMap<String, String>,
    json_rules: HashMap<String, String>,
    waiting: Vec<(String, Vec<Alternative>)>,
}

impl Values<'_, '_> {
    /// The rule for a value, if any value satisfies `schema`.
    fn rule_for(&mut self, schema: &Value) -> Result<Option<String>> {
        let text = try_format!("{schema}")?;
        self.lark.copies.add(text.len())?;
        if let Some(name) = self.rules.get(&text) {
            return Ok(Some(name.clone()));
        }
        ensure!(
            self.rules.len() < MAX_SCHEMAS,
            Unsupported,
            "the schema has more than {MAX_SCHEMAS} parts"
        );
        let ways = schema::alternatives(self.root, schema, &mut self.lark.copies)?;
        if ways.is_empty() {
            return Ok(None);
        }
        let name = self.lark.declare();
        granted(self.rules.try_reserve(1), PURPOSE)?;
        self.rules.insert(text, name.clone());
        self.waiting.push((name.clone(), ways));
        Ok(Some(name))
    }

    fn value(&mut self, way: &Alternative) -> Result<String> {
        let is_python = self.notation == Notation::Python;
        if let Err(error) = check(way) {
            return if is_python {
                self.json(way)
            } else {
                Err(error)
            };
        }
        if way.kind == "string" && is_python {
            let json = self.json(way)?;
            return Ok(
                match ok_unless_starved(strings::in_single_quotes(self.lark, way))? {
                    Some(quoted) => format!("{json} | {quoted}"),
                    None => json,
                },
            );
        }
        if way.kind == "string" {
            let quote = lark::marker(self.lark.tokenizer, GEMMA_QUOTE)?;
            let text = strings::before(self.lark, way, "", GEMMA_QUOTE)?;
            return Ok(format!("{quote} {text}"));
        }
        if let Some(choices) = way.choices() {
            let spell =
                |choice| lark::marker(self.lark.tokenizer, &writing::value(self.notation, choice)?);
            return try_join(choices.map(spell), " | ");
        }
        match way.kind {
            "array" => self.array(way),
            "object" => self.object(way, false),
            _ => self.json(way),
        }
    }

    /// The value as JSON, or as Python's name for it, which templates write too.
    fn json(&mut self, way: &Alternative) -> Result<String> {
        let mut schema = Value::Object(self.lark.copies.of_keywords(&way.keywords)?);
        schema["type"] = way.kind.into();
        let text = try_format!("{schema}")?;
        if let Some(name) = self.json_rules.get(&text) {
            return Ok(name.clone());
        }
        self.lark.copies.add(JSON_BYTES)?;
        if relocate_references(&mut schema)? {
            let mut root = self.lark.copies.of(self.root)?;
            relocate_references(&mut root)?;
            root.as_object_mut().map(|root| root.shift_remove("$id"));
            schema["$defs"] = json::object([("root", root)]);
        }
        let mut bodies = vec![self.lark.rule(lark::schema(&schema)?)?];
        for constant in [json!(true), json!(false), Value::Null] {
            let kind = if constant.is_null() {
                "null"
            } else {
                "boolean"
            };
            if way.kind == kind
                && way
                    .choices()
                    .is_none_or(|mut all| all.any(|it| *it == constant))
            {
                bodies.push(literal(&writing::value(Notation::Python, &constant)?).to_string());
            }
        }
        let name = self.lark.rule(bodies.join(" | "))?;
        granted(self.json_rules.try_reserve(1), PURPOSE)?;
        self.json_rules.insert(text, name.clone());
        Ok(name)
    }

    fn array(&mut self, way: &Alternative) -> Result<String> {
        let item = self.rule_for(way.keywords.get("items").unwrap_or(&Value::Bool(true)))?;
        let (least, most) = (way.count("minItems").unwrap_or(0), way.count("maxItems"));
        let most = if item.is_some() { most } else { Some(0) };
        ensure!(
            most.is_none_or(|most| least <= most),
            InvalidArgument,
            "no array satisfies minItems"
        );
        let Some(item) = item.filter(|_| most != Some(0)) else {
            return Ok("\"[\" \"]\"".into());
        };
        let more = match (least.saturating_sub(1), most.map(|most| most - 1)) {
            (_, Some(0)) => String::new(),
            (least, Some(most)) => format!("({COMMA} {item}){{{least},{most}}}"),
            (least, None) => format!("({COMMA} {item}){{{least},}}"),
        };
        let optional = if least == 0 { "?" } else { "" };
        Ok(format!("\"[\" ({item} {more}){optional} \"]\""))
    }

    /// Properties come in their order, and any others after them.
    fn object(&mut self, way: &Alternative, is_top: bool) -> Result<String> {
        let get = |keyword| way.keywords.get(keyword);
        let required = get("required").and_then(Value::as_array);
        let required = required.into_iter().flatten().filter_map(Value::as_str);
        let properties = get("properties").and_then(Value::as_object);
        let declared = properties.into_iter().flatten();
        let mut fields = try_collect(declared.map(|(key, it)| Ok((key.as_str(), it))), PURPOSE)?;
        let stated = get("additionalProperties").or(get("unevaluatedProperties"));
        let others = stated.unwrap_or(&Value::Bool(true));
        let mut required_keys = HashSet::new();
        for key in required {
            let is_declared = properties.is_some_and(|declared| declared.contains_key(key));
            granted(required_keys.try_reserve(1), PURPOSE)?;
            if required_keys.insert(key) && !is_declared {
                try_push(&mut fields, (key, others), PURPOSE)?;
            }
        }
        let fields = writing::in_order(self.notation, fields.into_iter())?;
        let comma = match self.notation {
            Notation::Tags(_) => "",
            _ => COMMA,
        };

        // The rules for the fields from here on: with a comma before each, and before all but one.
        let (mut later, mut first, mut may_be_empty) = (String::new(), None, true);
        if stated.is_some() || properties.is_none() {
            let key = self.other_key(&fields, is_top)?;
            if let Some(field) = self.field(&key, others, is_top)? {
                later = self.lark.rule(format!("({comma} {field})*"))?;
                first = Some(self.lark.rule(format!("{field} {later}"))?);
            }
        }
        for &(key, schema) in fields.iter().rev() {
            let is_required = required_keys.contains(key);
            let spelled = self.key(key, is_top)?;
            let Some(field) = self.field(&spelled, schema, is_top)? else {
                ensure!(!is_required, InvalidArgument, "no value satisfies {key:?}");
                continue;
            };
            let skipped = first
                .filter(|_| !is_required)
                .map(|rule| format!(" | {rule}"));
            let skipped = skipped.unwrap_or_default();
            first = Some(self.lark.rule(format!("{field} {later}{skipped}"))?);
            let optional = if is_required { "" } else { "?" };
            later = self
                .lark
                .rule(format!("({comma} {field}){optional} {later}"))?;
            may_be_empty &= !is_required;
        }
        let optional = if may_be_empty { "?" } else { "" };
        let inside = first.map(|rule| format!("{rule}{optional}"));
        let inside = inside.unwrap_or_default();
        Ok(match self.notation {
            Notation::Tags(_) => format!("{inside} SPACE?"),
            Notation::Python if is_top => format!("\"(\" {inside} \")\""),
            _ => format!("\"{{\" {inside} \"}}\""),
        })
    }

    fn quotes_keys(&self, is_top: bool) -> bool {
        self.notation == Notation::Python && !is_top
    }

    fn key(&self, key: &str, is_top: bool) -> Result<String> {
        let is_plain = !key.is_empty() && key.trim() == key && key.chars().all(schema::is_in_key);
        let json = try_format!("{}", json::written(key))?;
        let json = literal(&json);
        match self.quotes_keys(is_top) {
            true if is_plain && !key.contains('\\') => {
                try_format!("({json} | {})", literal(&try_format!("'{key}'")?))
            }
            true => try_format!("{json}"),
            false if is_plain => try_format!("{}", literal(key)),
            false => Err(error!(
                Unsupported,
                "this model's tool calls cannot hold a property named {key:?}"
            )),
        }
    }

    /// Any key but those of `fields`.
    fn other_key(&mut self, fields: &[(&str, &Value)], is_top: bool) -> Result<String> {
        let mut body = String::from("/[0-9A-Za-z_][0-9A-Za-z_.\\-]*/");
        if self.quotes_keys(is_top) {
            body = "/[^\"'\\\\\\x00-\\x1f]*/".into();
        }
        for (key, _) in fields {
            try_write(&mut body, format_args!(" & ~{}", literal(key)))?;
        }
        let key = self.lark.terminal(body)?;
        match self.quotes_keys(is_top) {
            true => (self.lark).terminal(format!("\"\\\"\" {key} \"\\\"\" | \"'\" {key} \"'\"")),
            false => Ok(key),
        }
    }

    fn field(&mut self, key: &str, schema: &Value, is_top: bool) -> Result<Option<String>> {
        self.lark.copies.add(FIELD_BYTES)?;
        let sign = match self.notation {
            Notation::Tags(tags) => return self.tagged(tags, key, schema),
            Notation::Python if is_top => "\"=\"",
            _ => "\":\" \" \"?",
        };
        let value = self.rule_for(schema)?;
        (value.map(|value| self.lark.rule(try_format!("{key} {sign} {value}")?))).transpose()
    }

    fn tagged(&mut self, tags: &Tags, key: &str, schema: &Value) -> Result<Option<String>> {
        let tokenizer = self.lark.tokenizer;
        let before = |text| lark::marker(tokenizer, &format!("{text}{}", tags.padding));
        let mut bodies = Vec::new();
        for way in schema::alternatives(self.root, schema, &mut self.lark.copies)? {
            self.lark.copies.add(FIELD_BYTES)?;
            let body = if way.kind == "string" {
                check(&way)?;
                let text = strings::before(self.lark, &way, tags.padding, tags.closer)?;
                format!("{} {text}", before(tags.before_string)?)
            } else {
                let (json, closer) = (self.json(&way)?, self.lark.markup(tags.closer)?);
                format!("{} {json} {closer}", before(tags.before_json)?)
            };
            try_push(&mut bodies, body, PURPOSE)?;
        }
        if bodies.is_empty() {
            return Ok(None);
        }
        let opener = lark::marker(tokenizer, tags.before_key)?;
        let bodies = try_join(bodies.iter().map(Ok), " | ")?;
        let body = try_format!("SPACE? {opener} {key} ({bodies})")?;
        self.lark.rule(body).map(Some)
    }
}

fn check(way: &Alternative) -> Result<()> {
    let lists = UNENFORCED
        .iter()
        .filter(|(kind, _)| ["", way.kind].contains(kind));
    for keyword in lists.flat_map(|(_, keywords)| *keywords) {
        ensure!(
            (way.keywords.get(*keyword)).is_none_or(|it| *keyword == "uniqueItems" && *it == false),
            Unsupported,
            "{keyword} cannot be enforced in this model's tool calls"
        );
    }
    Ok(())
}

/// Points references at the copy of the root that a part of it carries. Tells whether it has any.
fn relocate_references(schema: &mut Value) -> Result<bool> {
    let inside: &mut dyn Iterator<Item = &mut Value> = match schema {
        Value::Array(items) => &mut items.iter_mut(),
        Value::Object(fields) => &mut fields.values_mut(),
        _ => return Ok(false),
    };
    let mut has_inner = false;
    for inner in inside {
        has_inner |= relocate_references(inner)?;
    }
    match schema.get_mut("$ref") {
        Some(Value::String(target)) if target.starts_with('#') => {
            *target = try_format!("#/$defs/root{}", &target[1..])?;
            Ok(true)
        }
        _ => Ok(has_inner),
    }
}
