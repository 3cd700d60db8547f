//! Grammars that are huge, deep or damaged, on a thread with a phone's small stack.

use quipu::{Constraint, ErrorKind, Grammar};
use serde_json::{Map, Value, json};

use crate::replies::{TOKENIZER, wild_sampler};
use crate::validator::varied_schemas;

/// Compiles `grammar` and samples a few tokens, or gives the error's message.
fn attempt(grammar: Grammar) -> Result<(), String> {
    let run = move || {
        let mut sampler = wild_sampler(&Constraint::new(&TOKENIZER, &grammar)?, 1);
        let logits = vec![0.0; TOKENIZER.len()];
        (0..8).try_for_each(|_| sampler.sample(&logits).map(drop))
    };
    let thread = std::thread::Builder::new().stack_size(512 << 10).spawn(run);
    thread.unwrap().join().unwrap().map_err(|error| {
        assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
        assert!(!error.message().starts_with("panic"), "{error}");
        error.to_string()
    })
}

fn assert_refused(grammar: Grammar, cause: &str) {
    let message = attempt(grammar).unwrap_err();
    assert!(message.contains(cause), "{message}");
}

/// `len` definitions, each of which `link` makes from a reference to the next.
fn schema_chain(len: usize, link: impl Fn(Value) -> Value) -> Grammar {
    let to = |index: usize| json!({"$ref": format!("#/$defs/{index}")});
    let links = (0..len).map(|index| (index.to_string(), link(to(index + 1))));
    let mut definitions: Map<String, Value> = links.collect();
    definitions.insert(len.to_string(), json!({"type": "null"}));
    Grammar::JsonSchema(json!({"$ref": "#/$defs/0", "$defs": definitions}).to_string())
}

fn rule_chain(len: usize, body: &str, last: &str) -> Grammar {
    let rule = |index| {
        format!(
            "r{index} ::= {}\n",
            body.replace('@', &format!("r{}", index + 1))
        )
    };
    let rules: String = (0..len).map(rule).collect();
    Grammar::Gbnf(format!("root ::= r0\n{rules}r{len} ::= {last}"))
}

fn nested(open: &str, middle: &str, close: &str, depth: usize) -> String {
    open.repeat(depth) + middle + &close.repeat(depth)
}

#[test]
fn schemas_work_up_to_the_limits_and_are_refused_past_them() {
    let arrays = |depth| Grammar::JsonSchema(nested(r#"{"minItems":1,"items":"#, "{}", "}", depth));
    attempt(arrays(99)).unwrap();
    assert_refused(arrays(110), "nested more than 100 deep");
    assert_refused(arrays(30_000), "recursion limit");

    attempt(schema_chain(7_990, |next| next)).unwrap();
    attempt(schema_chain(
        3_990,
        |next| json!({"properties": {"a": next}}),
    ))
    .unwrap();
    assert_refused(
        schema_chain(8_010, |next| next),
        "more than 8000 subschemas",
    );
    let names: Vec<String> = (0..7_990).map(|name| name.to_string()).collect();
    attempt(Grammar::JsonSchema(
        json!({"type": "object", "required": names}).to_string(),
    ))
    .unwrap();
    attempt(Grammar::JsonSchema(json!({"enum": names}).to_string())).unwrap();
    let huge = json!({"items": {"minLength": i32::MAX}, "minItems": i32::MAX});
    attempt(Grammar::JsonSchema(huge.to_string())).unwrap();
}

#[test]
fn a_short_schema_cannot_fill_the_memory_or_take_minutes() {
    let named = |count: usize| -> Map<_, _> {
        (0..count)
            .map(|n| (format!("^{n}$"), json!(true)))
            .collect()
    };
    let counted = json!({"allOf": [{"properties": named(3_000)}, {"minProperties": 1}]});
    for (schema, cause) in [
        (counted, "too complex"),
        (
            json!({"patternProperties": named(129)}),
            "more than 128 patternProperties",
        ),
        (json!({"const": named(9_000)}), "more than 8000"),
        (json!({"enum": [[named(9_000)]]}), "more than 8000"),
    ] {
        assert_refused(Grammar::JsonSchema(schema.to_string()), cause);
    }
    let doubling = |next: Value| json!({"properties": {"a": next, "b": next}});
    attempt(schema_chain(60, doubling)).unwrap();
    let copied = |next: Value| doubling(json!({"type": "object", "$ref": next["$ref"]}));
    assert_refused(schema_chain(60, copied), "too complex");
    let either = json!({"anyOf": [{"minLength": 1}, {"maxLength": 9}]});
    assert_refused(
        Grammar::JsonSchema(json!({"allOf": vec![either; 60]}).to_string()),
        "too complex",
    );
}

#[test]
fn grammars_work_up_to_the_limits_and_are_refused_past_them() {
    let groups = |depth| Grammar::Gbnf(format!("root ::= {}", nested("(\"a\" ", "", ")*", depth)));
    attempt(groups(100)).unwrap();
    assert_refused(groups(100_000), "nested more than 100 deep");
    // With recursion each rule takes several symbols.
    let recursive = r#""b" root?"#;
    for (last, rules) in [(r#""b""#, 19_990), (recursive, 12_000)] {
        attempt(rule_chain(rules, r#""a" @ | "c""#, last)).unwrap();
        attempt(rule_chain(60, "@ @", last)).unwrap();
    }
    assert_refused(rule_chain(19_990, r#""a" @ | "c""#, recursive), "65000");
    let letters: String = ('一'..).take(8_001).collect();
    assert_refused(
        rule_chain(0, "", &format!("\"{letters}\" root?")),
        "8000 different characters",
    );
    assert_refused(rule_chain(20_010, "@", "[a]"), "more than 20000 rules");
    attempt(rule_chain(4, "@{100000}", "[a]")).unwrap();

    let pattern = |depth| Grammar::Regex(nested("(a", "", ")?", depth));
    attempt(pattern(80)).unwrap();
    assert_refused(pattern(5_000), "nest");
    attempt(Grammar::Regex("a?".repeat(500))).unwrap();
    attempt(Grammar::Regex("(a{4000000000}){4000000000}".into())).unwrap();
    assert_refused(Grammar::Regex(r"\pL".repeat(20_000)), "the limit is 32768");
    attempt(Grammar::Choices(vec![
        "a".repeat(100_000),
        "a".repeat(100_001),
    ]))
    .unwrap();
    attempt(Grammar::Choices(
        (1..300).map(|len| "a".repeat(len) + "b").collect(),
    ))
    .unwrap();
    assert_refused(
        Grammar::Choices(vec![String::new(); 2 << 20]),
        "the limit is 1048576",
    );
}

#[test]
fn a_damaged_grammar_works_or_is_refused() {
    let mut rng = fastrand::Rng::with_seed(1);
    let schemas = varied_schemas();
    let mut accepted = 0;
    for case in 0..600 {
        let (kind, text): (fn(String) -> Grammar, _) = match case % 3 {
            0 => (Grammar::Gbnf, include_str!("recipe.gbnf").to_owned()),
            1 => (
                Grammar::Regex,
                r"^(?i:é|[a-c\d]{2,3})+\/?(x|\p{Greek}*)$".to_owned(),
            ),
            _ => (
                Grammar::JsonSchema,
                schemas[rng.usize(..schemas.len())].to_string(),
            ),
        };
        let mut letters: Vec<char> = text.chars().collect();
        let (from, to) = (rng.usize(..letters.len()), rng.usize(..letters.len()));
        match rng.u8(..4) {
            0 => letters.truncate(to),
            1 => letters[to] = letters[from],
            2 => letters.insert(to, letters[from]),
            _ => _ = letters.remove(to),
        }
        accepted += usize::from(attempt(kind(letters.into_iter().collect())).is_ok());
    }
    assert!((100..500).contains(&accepted), "{accepted}");
}
