//! Calls in every format, as their makers' documents show them and as the writer writes them.

use super::*;
use crate::text::reply::writing;

/// `@` stands for the note's text as a JSON string, and `#` for it as it is.
const EXAMPLES: [(&str, &str); 18] = [
    (
        "generic",
        r#"<tool_call>[{"name": "add-note", "arguments": {"text": @}}]</tool_call>"#,
    ),
    (
        "hermes",
        "<tool_call>\n{\"name\": \"add-note\", \"arguments\": {\"text\": @}}\n</tool_call>",
    ),
    (
        "granite",
        r#"<|tool_call|>[{"name": "add-note", "arguments": {"text": @}}]"#,
    ),
    (
        "llama3",
        r#"{"name": "add-note", "parameters": {"text": @}}"#,
    ),
    (
        "llama3",
        r#"<|python_tag|>{"type": "function", "name": "add-note", "parameters": {"text": @}}"#,
    ),
    ("mistral", r#"[TOOL_CALLS]add-note[ARGS]{"text": @}"#),
    (
        "mistral-ids",
        r#"[TOOL_CALLS]add-note[CALL_ID]a1B2c3D4e[ARGS]{"text": @}"#,
    ),
    (
        "mistral-list",
        r#"[TOOL_CALLS] [{"name": "add-note", "arguments": {"text": @}, "id": "a1B2c3D4e"}]"#,
    ),
    (
        "gemma4",
        "<|tool_call>call:add-note{text:<|\"|>#<|\"|>}<tool_call|>",
    ),
    (
        "lfm2",
        "<|tool_call_start|>[add-note(text=@)]<|tool_call_end|>",
    ),
    (
        "lfm2",
        "<|tool_call_start|>[add-note(text='#')]<|tool_call_end|>",
    ),
    (
        "gpt-oss",
        r#" to=functions.add-note<|channel|>commentary json<|message|>{"text": @}"#,
    ),
    (
        "gpt-oss",
        r#"<|channel|>commentary to=functions.add-note <|constrain|>json<|message|>{"text":@}"#,
    ),
    (
        "qwen-xml",
        "<tool_call>\n<function=add-note>\n<parameter=text>\n#\n</parameter>\n</function>\n\
         </tool_call>",
    ),
    (
        "deepseek-r1",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>add-note\n```json\n\
         {\"text\": @}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    (
        "deepseek-v3.1",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>add-note<｜tool▁sep｜>{\"text\": @}\
         <｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    (
        "deepseek-v3.2",
        "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"add-note\">\n<｜DSML｜parameter \
         name=\"text\" string=\"true\">#</｜DSML｜parameter>\n</｜DSML｜invoke>\n\
         </｜DSML｜function_calls>",
    ),
    (
        "deepseek-v4",
        "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"add-note\">\n<｜DSML｜parameter \
         name=\"text\" string=\"true\">#</｜DSML｜parameter>\n</｜DSML｜invoke>\n\
         </｜DSML｜tool_calls>",
    ),
];

fn examples() -> impl Iterator<Item = (ReplyFormat, String)> {
    let quoted = Value::from(NOTE).to_string();
    let fill = move |text: &str| text.replace('@', &quoted).replace('#', NOTE);
    EXAMPLES
        .into_iter()
        .map(move |(name, text)| (format(name, ""), fill(text)))
}

/// The parser reads `text` as `calls` and nothing else, and the constraint lets a model write it.
pub(super) fn check_reads_back(
    tokenizer: &Tokenizer,
    format: ReplyFormat,
    text: &str,
    calls: &[(&str, Value)],
) {
    let parsed = parse_every_way(format, text);
    let steered = follow(tokenizer, format, with_tools(ToolChoice::Auto), text);
    assert_eq!(steered.written, text);
    assert_eq!(steered.ending, Some(Ending::ToolCalls), "{text}");
    for reply in [parsed, steered] {
        assert_eq!(reply.calls(), calls, "{text}");
        assert_eq!(
            (&*reply.message.content, reply.lost_call),
            ("", false),
            "{text}"
        );
    }
}

#[test]
fn a_call_in_each_format_is_read_however_it_is_split() {
    assert!(formats().all(|format| EXAMPLES.iter().any(|(name, _)| *name == format.name)));
    for tokenizer in SPELLINGS.map(tokenizer) {
        for (format, text) in examples() {
            check_reads_back(
                &tokenizer,
                format,
                &text,
                &[("add-note", json!({"text": NOTE}))],
            );
        }
    }
}

#[test]
fn random_calls_are_read_as_they_were_written() {
    let mut random = Rng::with_seed(1);
    for tokenizer in SPELLINGS.map(tokenizer) {
        for calls in formats() {
            let mut expected = vec![("add-note", random_note(&AWKWARD, &mut random))];
            if calls.between.is_some() {
                expected.push(("add", json!({})));
                expected.push(("add-note", random_note(&AWKWARD, &mut random)));
            }
            let written = expected.iter().map(|(name, arguments)| writing::Call {
                id: "123456789",
                name,
                arguments: arguments.as_object().unwrap(),
            });
            let text = writing::calls(calls, written).unwrap();
            check_reads_back(&tokenizer, format(calls.name, ""), &text, &expected);
        }
    }
}

#[test]
fn a_call_that_is_cut_off_is_flagged_and_never_shown_or_invented() {
    for (format, text) in examples() {
        let whole = parse(format, [&*text]);
        for (len, _) in text.trim_start().char_indices().skip(2) {
            let cut = &text.trim_start()[..len];
            let reply = parse(format, [cut]);
            assert_eq!(reply.message.content, "", "{cut}");
            match reply.lost_call {
                true => assert_eq!(reply.calls(), [], "{cut}"),
                false => assert_eq!(reply.calls(), whole.calls(), "{cut}"),
            }
        }
    }
    let second = "<tool_call>{\"name\": \"add\", \"arguments\": {}}</tool_call><tool_call>{\"na";
    let reply = parse_every_way(format("hermes", ""), second);
    assert_eq!(
        (reply.calls(), reply.lost_call),
        (vec![("add", json!({}))], true)
    );
}

#[test]
fn a_string_may_quote_the_markup_around_it() {
    let text = r#"Noted.
<tool_call>{"arguments": {"text": "</tool_call>\ud842\udfb7"}, "name": "add-note"}</tool_call>"#;
    let reply = parse_every_way(format("hermes", ""), text);
    assert_eq!(reply.message.content, "Noted.");
    assert_eq!(
        reply.calls(),
        [("add-note", json!({"text": "</tool_call>𠮷"}))]
    );
}

#[test]
fn a_malformed_call_is_flagged_but_bare_json_is_text() {
    let deep = format!(
        "{{\"name\": \"add\", \"arguments\": {}}}",
        "[".repeat(100_000)
    );
    for call in [
        r#"{"name": "other", "arguments": {}}"#,
        r#"{"name": "add"}"#,
        "oops}",
        &deep,
    ] {
        let reply = parse(
            format("hermes", ""),
            ["a <tool_call>", call, "</tool_call>"],
        );
        assert_eq!(
            (&*reply.message.content, reply.calls(), reply.lost_call),
            ("a", vec![], true)
        );
    }
    let text = r#"{"name": "Ada"} is a person."#;
    let reply = parse_every_way(format("llama3", ""), text);
    assert_eq!((&*reply.message.content, reply.lost_call), (text, false));
}

#[test]
fn the_schema_types_what_the_format_does_not() {
    let text = "<tool_call><function=add-note><parameter=count>\n123456789012345678901\n</parameter>\
        <parameter=done>True</parameter><parameter=text>\n 12\n\n</parameter>\
        <parameter=until>None</parameter><parameter=x>[1]</parameter><parameter=y>[1</parameter>\
        </function></tool_call>";
    assert_eq!(
        parse_every_way(format("qwen-xml", ""), text)
            .message
            .tool_calls[0]
            .arguments,
        r#"{"count":123456789012345678901,"done":true,"text":" 12\n","until":null,"x":[1],"y":"[1"}"#
    );
}

#[test]
fn a_damaged_reply_is_read_alike_however_it_is_split() {
    let mut random = Rng::with_seed(4);
    let scraps: Vec<_> = MARKERS.split(' ').chain(AWKWARD).collect();
    for (format, text) in examples() {
        let format = self::format(format.calls.name, "</think></response>");
        for _ in 0..20 {
            let mut text = format!("<think>a</think>{text} b{text}");
            for _ in 0..random.usize(..4) {
                let start = text.floor_char_boundary(random.usize(..text.len()));
                let end = text.floor_char_boundary(start + random.usize(..12));
                text.replace_range(start..end, scraps[random.usize(..scraps.len())]);
            }
            let whole = parse(format, [&*text]);
            let cut = parse(format, text.split_inclusive(|_| random.u8(..3) == 0));
            assert_eq!(
                (&cut.message, cut.lost_call),
                (&whole.message, whole.lost_call),
                "{text}"
            );
            for call in whole.message.tool_calls {
                serde_json::from_str::<serde_json::Map<_, _>>(&call.arguments).unwrap();
            }
        }
    }
}
