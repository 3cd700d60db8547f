//! Rendering, and the limits on an untrusted template.

use quipu::{ChatTemplate, ErrorKind, Result};
use serde_json::{Value, json};

fn render(source: &str, variables: Value) -> Result<String> {
    ChatTemplate::new(source)?.render(variables.as_object().unwrap())
}

/// The expected texts are what transformers renders.
#[test]
fn renders_as_transformers_does() {
    let value =
        json!({"z": [1, 2.0, 1e-7, 1e20, null, true], "a": "é\"<\n\x01\x7f🦙", "e": {}, "l": []});
    for (source, expected) in [
        (
            "{{ v|tojson }}",
            "{\"z\": [1, 2.0, 1e-07, 1e+20, null, true], \"a\": \"é\\\"<\\n\\u0001\x7f🦙\", \"e\": {}, \"l\": []}",
        ),
        (
            "{{ v|tojson(indent=2) }}",
            "{\n  \"z\": [\n    1,\n    2.0,\n    1e-07,\n    1e+20,\n    null,\n    true\n  ],\n  \"a\": \"é\\\"<\\n\\u0001\x7f🦙\",\n  \"e\": {},\n  \"l\": []\n}",
        ),
        (
            "{{ v|tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
            "{\"a\":\"\\u00e9\\\"<\\n\\u0001\\u007f\\ud83e\\udd99\",\"e\":{},\"l\":[],\"z\":[1,2.0,1e-07,1e+20,null,true]}",
        ),
        (
            "{{ {1: 2, none: [0.5]}|tojson(indent=0) }}",
            "{\n\"1\": 2,\n\"null\": [\n0.5\n]\n}",
        ),
        ("{{ v.e|tojson(indent=none) }}", "{}"),
        ("  {% if true %}\r\n  a\r\n  {% endif %}\r\nb\n", "  a\nb"),
        (
            "a {%- generation -%} b {% endgeneration %}\nc{{ '{% generation %}' }}",
            "ab c{% generation %}",
        ),
        (
            "{% raw %}{% set a.b = '{% endraw %}{# {% set ' #}x",
            "{% set a.b = 'x",
        ),
        (
            "{% set n = namespace(a=[], b='') %}{% for i in range(3) %}{%- set n.a = n.a + [{'k': {'i': i}}] if i != 1 else n.a -%}{% endfor %}{% set n.b %}%}{% endset %}{{ n.a }}{{ n.b }}",
            "[{'k': {'i': 0}}, {'k': {'i': 2}}]%}",
        ),
        (
            "{% set n = namespace() %}{% set n.a, n.b = 1, (2, '%}') %}{{ n.a }}{{ n.b }}",
            "1(2, '%}')",
        ),
        (
            "{{ none is iterable }} {{ 'a' is sequence }} {{ v is sequence }} {{ tools is none }} {{ missing }}|{{ none }}",
            "False True True True |None",
        ),
        (
            "{{ ' a,b '.strip().split(',')[-1].upper() }}{% for k, x in v.items() %}{{ k }}{% break %}{% endfor %}{{ v.get('q', '<&>') }}",
            "Bz<&>",
        ),
    ] {
        assert_eq!(
            render(source, json!({"v": value})).unwrap(),
            expected,
            "{source}"
        );
    }
}

#[test]
fn strftime_now_gives_the_local_date() {
    let today = || jiff::ZonedDateTime::now().date().to_string();
    let before = today();
    let rendered = render("\u{feff}{{ strftime_now('%Y-%m-%d') }}", json!({})).unwrap();
    assert!([before, today()].contains(&rendered), "{rendered}");
}

#[test]
fn raise_exception_blames_the_request() {
    let source = "{% macro check() %}{{ raise_exception('roles must alternate') }}{% endmacro %}{{ check() }}";
    let error = render(source, json!({})).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert_eq!(
        error.message(),
        "the chat template rejects the request: roles must alternate"
    );
}

#[test]
fn a_broken_or_greedy_template_is_an_error() {
    let repeat = |body: &str| {
        format!("{{% set n = namespace(x='a') %}}{{% for i in range(99999) %}}{body}{{% endfor %}}")
    };
    for (source, cause) in [
        ("a\r\n{% if %}".into(), "at line 2: syntax error"),
        ("{{ 'open".into(), "syntax error"),
        ("{% include 'chat' %}".into(), "\"include\" tag"),
        (
            repeat("{% for j in range(99999) %}{% endfor %}"),
            "too many steps",
        ),
        (repeat("{% set n.x = n.x + n.x %}"), "too much memory"),
        (repeat("{% set n.x = [n.x] %}"), "64 levels"),
        (
            repeat("{% set n.x | default([n.x], true) %}{% endset %}"),
            "64 levels",
        ),
        (repeat("{% set n.x = n %}{{ n }}"), "64 levels"),
        (repeat(&"a".repeat(200)), "output is over"),
        (
            "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(),
            "recursion limit",
        ),
        (
            "{% for x in [1] recursive %}{{ loop([x]) }}{% endfor %}".into(),
            "recursive loop",
        ),
        ("{{ 1|tojson(indent=9999999999) }}".into(), "indent"),
        (
            "{{ '{:999999999999}'.format(1) }}".into(),
            "too much memory",
        ),
        ("{{ missing|tojson }}".into(), "undefined"),
        (
            format!("{{{{ 1{} }}}}", "+1".repeat(100_000)),
            "names and operators",
        ),
        ("{% set a = [a] %}".repeat(10_000), "brackets and filters"),
        ("a".repeat(1 << 20), "limit is 262144"),
    ] {
        let error = render(&source, json!({})).unwrap_err();
        assert!(error.message().contains(cause), "{source:.80}: {error}");
    }
}

#[test]
fn the_deepest_template_within_the_limits_fits_on_the_stack() {
    let branches = format!(
        "{{% if a %}}{}{{% else %}}b{{% endif %}}",
        "{%elif a%}".repeat(26_000)
    );
    assert_eq!(render(&branches, json!({})).unwrap(), "b");

    for (open, close) in [("[", "]"), ("{1:", "}"), ("namespace(a=", ")")] {
        let wrap = format!("{{%set a={}a{} %}}", open.repeat(50), close.repeat(50));
        let source = format!(
            "{{% macro f(a, b, n) %}}{}{{% if n %}}{{{{ f(a, b, n - 1) }}}}{{% else %}}\
             {{{{ (a|string|length) > 100000 and a == [a] }}}}{{% endif %}}{{% endmacro %}}{{{{ f(1, 1, 15) }}}}",
            wrap.repeat(163)
        );
        // The long string earns the fuel to finish.
        assert_eq!(
            render(&source, json!({"text": "a".repeat(8 << 20)})).unwrap(),
            "False"
        );
    }
}

#[test]
fn deep_variables_are_refused() {
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let error = render("", json!({"deep": deep})).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(error.message().contains("64 levels"), "{error}");
}
