//! For each limit in `docs/limits.md` that a library call meets, an input that is past it.

use quipu::{
    Adapter, Array, Chat, ChatOptions, ChatTemplate, Constraint, Context, ContextOptions,
    Conversation, EncodeOptions, Grammar, LoadOptions, Message, Model, Result, Source, Tokenizer,
};
use serde_json::{Map, Value, json};

use crate::common::{TinyModel, byte_tokens, f32_tensor};

/// A call whose input is ready.
pub type Call = Box<dyn FnOnce() -> Result<()>>;

pub struct Case {
    pub name: &'static str,
    /// As the error must spell it.
    pub limit: &'static str,
    pub prepare: fn() -> Call,
}

/// Makes this process's allocations fail past 1 GB in all.
#[allow(unsafe_code)]
pub fn cap_memory() {
    let cap = libc::rlimit {
        rlim_cur: 1_000_000_000,
        rlim_max: 1_000_000_000,
    };
    // SAFETY: It only reads `cap`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_DATA, &cap) }, 0);
}

pub fn load(file: Vec<u8>) -> Result<Model> {
    Model::load(Source::Memory(vec![file.into()]), LoadOptions::default())
}

pub fn file(bytes: Vec<u8>) -> Call {
    Box::new(move || {
        load(bytes)?
            .tokenizer()?
            .encode("a", EncodeOptions::default())
            .map(drop)
    })
}

/// A file that claims `tensors` and `keys`, and has only `rest`.
fn header(tensors: u64, keys: u64, rest: &[&[u8]]) -> Call {
    let start: [&[u8]; 3] = [
        b"GGUF\x03\0\0\0",
        &tensors.to_le_bytes(),
        &keys.to_le_bytes(),
    ];
    file([start.concat(), rest.concat()].concat())
}

fn name(len: usize) -> Vec<u8> {
    [&(len as u64).to_le_bytes()[..], &vec![b'a'; len]].concat()
}

fn with_size(key: &str, size: u32) -> Call {
    file(TinyModel::default().with_key(key, size).bytes())
}

fn vocabulary(extra: Vec<String>, kind: i32) -> Call {
    let mut metadata = TinyModel::default().metadata();
    let kinds = [vec![1; 256], vec![kind; extra.len()]].concat();
    metadata.set(
        "tokenizer.ggml.tokens",
        Array::from_strings([byte_tokens(), extra].concat()),
    );
    metadata.set("tokenizer.ggml.token_type", Array::from_numbers(&kinds));
    metadata.set("tokenizer.ggml.merges", Array::from_strings([""; 0]));
    metadata.remove("tokenizer.ggml.bos_token_id");
    metadata.remove("tokenizer.ggml.eos_token_id");
    let options = EncodeOptions::PLAIN.parsing_special(true);
    Box::new(move || Tokenizer::new(&metadata)?.encode("a", options).map(drop))
}

fn tiny() -> Model {
    load(TinyModel::default().bytes()).unwrap()
}

fn context(change: fn(&mut ContextOptions)) -> Call {
    let (model, mut options) = (tiny(), ContextOptions::default());
    change(&mut options);
    Box::new(move || Context::new(&model, &options).map(drop))
}

fn request_text(text: String) -> Call {
    let mut options = ContextOptions::default();
    options.context_len = Some(4096);
    let engine = Context::new(&tiny(), &options).unwrap().engine();
    Box::new(move || {
        Chat::new(&engine, &ChatOptions::default())?
            .complete_all(&text)
            .map(drop)
    })
}

fn request(mut fields: Value) -> Call {
    fields["messages"] = json!([{"role": "user", "content": "a"}]);
    request_text(fields.to_string())
}

/// A request for a call, to a model that writes its arguments in a notation that is not JSON.
fn calling(parameters: Value) -> Call {
    calling_in("<|tool_call_start|>", parameters)
}

/// `signs` are what the template of such a model has.
fn calling_in(signs: &str, parameters: Value) -> Call {
    let engine = Context::new(&tiny(), &ContextOptions::default())
        .unwrap()
        .engine();
    let mut options = ChatOptions::default();
    options.template = Some(format!("{{# {signs} #}}{{{{ tools[0].function.name }}}}"));
    let tools = json!([{"name": "f", "parameters": parameters}]);
    let request = json!({"messages": [{"role": "user", "content": "a"}], "tools": tools});
    Box::new(move || {
        Chat::new(&engine, &options)?
            .complete(&request.to_string())
            .map(drop)
    })
}

/// Gives a conversation a text that would not fit under the cap twice.
fn talking(talk: fn(&Conversation, String) -> Result<()>) -> Call {
    let engine = Context::new(&tiny(), &ContextOptions::default())
        .unwrap()
        .engine();
    let conversation = Conversation::new(&engine, &ChatOptions::default()).unwrap();
    let history = r#"[{"role": "user", "content": "a"},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]}]"#;
    conversation.set_history_json(history).unwrap();
    let text = "\0".repeat(520 << 20);
    Box::new(move || talk(&conversation, text))
}

fn template(source: impl Into<String>, variables: Value) -> Call {
    let (source, variables) = (source.into(), variables.to_string());
    Box::new(move || {
        ChatTemplate::new(&source)?
            .render_json(&variables, None)
            .map(drop)
    })
}

pub fn grammar(grammar: Grammar) -> Call {
    let model = tiny();
    Box::new(move || Constraint::new(model.tokenizer()?, &grammar).map(drop))
}

fn schema(schema: Value) -> Call {
    grammar(Grammar::JsonSchema(schema.to_string()))
}

pub fn members(count: usize, value: Value) -> Map<String, Value> {
    (0..count)
        .map(|at| (format!("m{at}"), value.clone()))
        .collect()
}

fn nested(depth: usize, wrap: fn(Value) -> Value) -> Value {
    (0..depth).fold(json!({}), |inner, _| wrap(inner))
}

/// A request that is nearly as long as one may be, and holds nothing but `item` over and over.
fn crowded(before: &str, item: &str, after: &str) -> Call {
    let items = format!("{item},").repeat((31 << 20) / (item.len() + 1));
    request_text(format!("{before}{items}{item}{after}"))
}

macro_rules! cases {
    ($($name:literal, $limit:literal: $call:expr;)+) => {
        &[$(Case { name: $name, limit: $limit, prepare: || $call }),+]
    };
}

pub const CASES: &[Case] = cases! {
    "keys", "65536": header(0, u64::MAX, &[]);
    "a key's length", "65535": header(0, 1, &[&name(65_536), &[0; 8]]);
    "tensors", "262144": header(262_145, 0, &[]);
    "a tensor's name", "255": header(1, 0, &[&name(256), &[0; 32]]);
    "dimensions", "4": header(1, 0, &[&name(1), &[5, 0, 0, 0], &[0; 64]]);
    "nested arrays", "8":
        header(0, 1, &[&name(1), &[9, 0, 0, 0], &[9, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0].repeat(1 << 20)]);
    "layers", "1024": with_size("llama.block_count", 1025);
    "heads", "1024": with_size("llama.attention.head_count", 1025);
    "experts", "1024": with_size("llama.expert_count", 1025);
    "a head's length", "4096": with_size("llama.attention.key_length", 4098);
    "any other size", "1073741824": with_size("llama.feed_forward_length", u32::MAX);
    "an adapter's rank", "4096": {
        let source = Source::Memory(vec![TinyModel::default().adapter(1).into()]);
        let metadata = quipu::Gguf::open(source, LoadOptions::default()).unwrap().metadata().clone();
        let tensors = [("a", [64, 4097]), ("b", [4097, 64])].map(|(half, dims)| {
            f32_tensor(&format!("blk.0.attn_q.weight.lora_{half}"), &dims, &vec![0.0; 64 * 4097])
        });
        let (model, bytes) = (tiny(), quipu::tools::Writer::write_file(Vec::new(), &metadata, &tensors).unwrap());
        Box::new(move || Adapter::load(&model, Source::Memory(vec![bytes.into()])).map(drop))
    };
    "text to encode", "1073741824": {
        // The file is a hole, and a map of it is no allocation.
        let (model, text) = (tiny(), tempfile::NamedTempFile::new().unwrap());
        text.as_file().set_len((1 << 30) + 1).unwrap();
        #[allow(unsafe_code)]
        // SAFETY: Nothing else knows of the file.
        let bytes = unsafe { memmap2::Mmap::map(text.as_file()) }.unwrap();
        let text = str::from_utf8(Box::leak(Box::new(bytes))).unwrap();
        Box::new(move || model.tokenizer()?.encode(text, EncodeOptions::default()).map(drop))
    };
    "a token's length", "16384": vocabulary(vec!["a".repeat(16_385)], 1);
    "control tokens", "1048576": vocabulary((0..1100).map(|at| format!("{at:01000}")).collect(), 3);
    "context length", "16777216": context(|it| it.context_len = Some(usize::MAX));
    "parallel requests", "256": context(|it| it.parallel = usize::MAX);
    "snapshots", "256": context(|it| it.snapshots = usize::MAX);
    "threads", "512": context(|it| it.threads = usize::MAX);
    "a draft", "64": context(|it| it.draft_len = usize::MAX);
    "adapters", "64": {
        let (model, source) = (tiny(), Source::Memory(vec![TinyModel::default().adapter(1).into()]));
        let adapter = Adapter::load(&model, source).unwrap();
        let mut context = Context::new(&model, &ContextOptions::default()).unwrap();
        Box::new(move || context.set_adapters(&[(&adapter, 1.0); 65]))
    };
    "a request's bytes", "33554432": request_text(" ".repeat((32 << 20) + 1));
    "a request's numbers", "262144": crowded(r#"{"prompt": ["#, "0", "]}");
    "a request's objects", "262144": crowded(r#"{"messages": ["#, r#"{"":0}"#, "]}");
    "a history's values", "262144": {
        let engine = Context::new(&tiny(), &ContextOptions::default()).unwrap().engine();
        let talk = Conversation::new(&engine, &ChatOptions::default()).unwrap();
        let history = format!("[{}0]", r#"{"":0},"#.repeat(4 << 20));
        Box::new(move || talk.set_history_json(&history))
    };
    "a sent message", "33554432": talking(|talk, text| talk.send(&text).map(drop));
    "an edit", "33554432": talking(|talk, text| talk.edit(0, &text).map(drop));
    "a tool's result", "33554432": talking(|talk, text| talk.add_tool_result("1", &text));
    "an added message", "33554432": talking(|talk, text| talk.add_message(Message::new("user", text)));
    "a history's bytes", "33554432": talking(|talk, text| talk.set_history(vec![Message::new("user", text)]));
    "a growing history", "33554432":
        talking(|talk, text| (0..9).try_for_each(|_| talk.add_message(Message::new("user", &text[..4 << 20]))));
    "a chat's options", "33554432": talking(|talk, text| {
        let mut options = ChatOptions::default();
        options.system = Some(text);
        talk.set_options(&options)
    });
    "biased texts", "65536": request(json!({"logit_bias": [["1".repeat(31 << 20), 1]]}));
    "the copies for choices", "134217728":
        request(json!({"n": 128, "chat_template_kwargs": {"a": vec![0; 100_000]}}));
    "a tool's combinations", "4096": calling(json!({"allOf": vec![json!({"anyOf": [{}, {}]}); 13]}));
    "the copies of a tool's combinations", "134217728": {
        let ways = json!({"anyOf": vec![json!({}); 60]});
        calling(json!({"properties": {"a": {"x": vec![0; 1000], "allOf": [ways, ways]}}}))
    };
    "the copies of a tool's references", "134217728": {
        let uses = (0..1000).map(|at| (format!("m{at}"), json!({"$ref": "#/$defs/a", "title": at})));
        calling(json!({"properties": Map::from_iter(uses), "$defs": {"a": {"x": vec![0; 10_000]}}}))
    };
    "a tool's combinations in tags", "134217728": calling_in("<tool_call><function=<parameter=", json!({
        "properties": {"a": {"$ref": "#/$defs/a"}},
        "anyOf": vec![json!({}); 400],
        "$defs": {"a": {"anyOf": vec![json!({}); 1000]}},
    }));
    "a tool's undeclared keys", "134217728": {
        let required = Vec::from_iter(members(20_000, json!(0)).keys().cloned());
        let others = json!({"description": "a".repeat(1 << 20)});
        calling(json!({"allOf": [{"required": required, "additionalProperties": others}]}))
    };
    "a tool's keywords", "134217728": calling(json!({
        "properties": members(300, json!({"$ref": "#/$defs/b"})),
        "$defs": {
            "a": {"a".repeat(1 << 20): 0, "allOf": [false]},
            "b": {"anyOf": vec![json!({"$ref": "#/$defs/a"}); 1000]},
        },
    }));
    "calls' arguments", "262144": {
        let arguments = format!(r#"{{"a": [{}0]}}"#, r#"{"":0},"#.repeat(1 << 16));
        let call = json!({"id": "1", "function": {"name": "f", "arguments": arguments}});
        request_text(json!({"messages": [{"role": "assistant", "tool_calls": vec![call; 8]}]}).to_string())
    };
    "as many values as may be, for the context", "4096": {
        let variables = json!({"a": vec![json!({"": 0}); 130_000]});
        request(json!({"chat_template_kwargs": variables, "tools": [{"name": "f", "description": "a".repeat(5000)}]}))
    };
    "a message for the context", "4096":
        request_text(json!({"messages": [{"role": "user", "content": "a".repeat(15 << 20)}]}).to_string());
    "a prompt for the context", "4096": request_text(json!({"prompt": "a".repeat(31 << 20)}).to_string());
    "choices", "128": request(json!({"n": 129}));
    "top log-probabilities", "128": request(json!({"logprobs": true, "top_logprobs": 129}));
    "stop strings", "256": request(json!({"stop": vec!["a"; 257]}));
    "a stop string", "1024": request(json!({"stop": "a".repeat(1025)}));
    "breakers", "64": request(json!({"dry_sequence_breakers": vec!["a"; 65]}));
    "a breaker", "40": request(json!({"dry_sequence_breakers": ["a".repeat(41)]}));
    "a tool's name", "128": request(json!({"tools": [{"name": "a".repeat(129)}]}));
    "a template's bytes", "262144": template("a".repeat(262_145), json!({}));
    "a template's brackets", "8192": template("{{ (1) }}".repeat(8193), json!({}));
    "a tag's names", "2048": template(format!("{{{{ 1{} }}}}", " + a".repeat(2049)), json!({}));
    "variables' bytes", "16777216": template("{{ a }}", json!({"a": "a".repeat(16 << 20)}));
    "variables' values", "262144": {
        let variables = format!(r#"{{"a": [{}0]}}"#, r#"{"":0},"#.repeat(2 << 20));
        Box::new(move || ChatTemplate::new("{{ a }}")?.render_json(&variables, None).map(drop))
    };
    "variables' depth", "64": template("{{ a }}", json!({"a": nested(65, |it| json!([it]))}));
    "a template's value", "50331648": template(
        "{{ [a, a, a, a, a, a] | length }}",
        json!({"a": "a".repeat(10 << 20)}),
    );
    "a template's output", "16777216":
        template("{% for _ in range(20) %}{{ a }}{% endfor %}", json!({"a": "a".repeat(1 << 20)}));
    "a template's steps", "1000000":
        template("{% for _ in range(9999) %}{% for _ in range(9999) %}{% endfor %}{% endfor %}", json!({}));
    "macro calls", "recursion limit": template("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", json!({}));
    "a grammar's bytes", "1048576": grammar(Grammar::Gbnf(" ".repeat((1 << 20) + 1)));
    "a regex", "32768": grammar(Grammar::Regex("a".repeat(32_769)));
    "a schema's depth", "100": schema(nested(101, |it| json!({"items": it})));
    "subschemas", "8000": schema(json!({"properties": members(8001, json!({}))}));
    "a $ref", "65536": schema(json!({"$ref": format!("#/{}", "a".repeat(1 << 16))}));
    "patternProperties", "128": schema(json!({"patternProperties": members(129, json!({}))}));
    "a schema's combinations", "250000":
        schema(json!({"allOf": vec![json!({"anyOf": [{"minLength": 1}, {"maxLength": 9}]}); 40]}));
    "rules", "20000":
        grammar(Grammar::Gbnf((0..20_001).map(|at| format!("r{at} ::= \"a\"\n")).collect()));
    "a grammar's symbols", "65000": {
        let rules = (0..9000).map(|at| format!("r{at} ::= \"{at}\" [a-z]+ | \"(\" root \")\"\n"));
        let names = Vec::from_iter((0..9000).map(|at| format!("r{at}"))).join(" | ");
        grammar(Grammar::Gbnf(format!("root ::= {names}\n{}", String::from_iter(rules))))
    };
    "nested groups", "100": grammar(Grammar::Gbnf(format!("root ::= {}", "(".repeat(1 << 19))));
    "a count", "100000": grammar(Grammar::Gbnf("root ::= \"a\"{100001}".into()));
};
