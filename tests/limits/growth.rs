//! Work below the limits, at any size.

use fastrand::Rng;
use quipu::tools::ReplyStyle;
use quipu::{
    Chat, ChatOptions, ChatTemplate, Context, ContextOptions, EncodeOptions, Grammar, Message,
    SplitOptions, TensorType, Tool,
};
use serde_json::{Value, json};

use crate::common::TinyModel;
use crate::fixture::Fixture;
use crate::past::{Call, file, grammar, load, members};

pub struct Work {
    pub name: String,
    pub usual_size: usize,
    pub prepare: Box<dyn Fn(usize) -> Call>,
}

fn work(
    name: impl Into<String>,
    usual_size: usize,
    prepare: impl Fn(usize) -> Call + 'static,
) -> Work {
    Work {
        name: name.into(),
        usual_size,
        prepare: Box::new(prepare),
    }
}

fn text_of(letters: &str, len: usize) -> String {
    let (letters, mut rng) = (Vec::from_iter(letters.chars()), Rng::with_seed(1));
    let count = len / letters[0].len_utf8();
    (0..count)
        .map(|_| letters[rng.usize(..letters.len())])
        .collect()
}

fn tokenizing() -> Vec<Work> {
    let mut all = Vec::new();
    for (family, fixture) in [
        ("byte-level BPE", "qwen2"),
        ("SentencePiece", "llama"),
        ("WordPiece", "bert"),
        ("Unigram", "xlm-roberta"),
    ] {
        let model = load(Fixture::read(fixture).converted(TensorType::F16)).unwrap();
        for (kind, letters) in [
            ("words", "etaoinshr  ."),
            ("no spaces", "etaoinshr"),
            ("one letter", "e"),
            ("Chinese", "笔记的一是"),
            ("only spaces", " "),
        ] {
            let model = model.clone();
            all.push(work(
                format!("tokenize {kind}, {family}: bytes"),
                100_000,
                move |len| {
                    let (model, text) = (model.clone(), text_of(letters, len));
                    Box::new(move || {
                        model
                            .tokenizer()?
                            .encode(&text, EncodeOptions::default())
                            .map(drop)
                    })
                },
            ));
        }
    }
    all
}

fn parsing_calls() -> Vec<Work> {
    let code = |len| json!({"text": text_of("etaoinshr  \"\n\\etaoinshr(){}>", len)});
    let objects = |len| json!({"rows": vec![json!({"a": [1]}); len / 10]});
    let arguments = |len| Value::from(members(len / 20, json!({})));
    let kinds = [
        ("code", code as fn(usize) -> Value),
        ("small objects", objects),
        ("many arguments", arguments),
    ];
    let notations = [
        ("JSON", 12),
        ("Python", 6),
        ("Gemma's notation", 5),
        ("tags", 11),
    ];
    let mut all = Vec::new();
    for (kind, arguments) in kinds {
        all.extend(notations.map(|(notation, format)| {
            let style = ReplyStyle::numbered([format, 0, 0]);
            work(
                format!("parse two streamed calls of {kind}, {notation}: bytes"),
                5_000,
                move |len| {
                    reply(
                        style,
                        style.example("f", arguments(len).as_object().unwrap()),
                        2,
                    )
                },
            )
        }));
    }
    all
}

fn turns(count: usize) -> Vec<Message> {
    let turn =
        |at: usize| Message::new(["user", "assistant"][at % 2], text_of("etaoinshr  .", 400));
    (0..=count).map(turn).collect()
}

pub fn all() -> Vec<Work> {
    let tiny = || load(TinyModel::default().bytes()).unwrap();
    let mut all = tokenizing();
    all.extend(parsing_calls());
    all.extend([
        work("split text with no spaces: bytes", 100_000, move |len| {
            let (model, text) = (tiny(), text_of("etaoinshr", len));
            Box::new(move || {
                model
                    .tokenizer()?
                    .split(&text, SplitOptions::new(256))
                    .map(drop)
            })
        }),
        work("render a prompt: messages", 100, move |count| {
            let (model, messages) = (tiny(), turns(count));
            let template = ChatTemplate::built_in("chatml").unwrap();
            Box::new(move || template.prompt(model.tokenizer()?, &messages).map(drop))
        }),
        work("read a request: messages", 100, move |count| {
            let engine = Context::new(&tiny(), &ContextOptions::default())
                .unwrap()
                .engine();
            let chat = Chat::new(&engine, &ChatOptions::default()).unwrap();
            let messages = turns(count).into_iter();
            let messages = messages.map(|it| json!({"role": it.role, "content": it.content}));
            let request = json!({"messages": Vec::from_iter(messages)}).to_string();
            Box::new(move || chat.prompt(&request).map(drop))
        }),
        work("parse a streamed reply: bytes", 20_000, |len| {
            reply(
                ReplyStyle::numbered([0; 3]),
                text_of("etaoinshr  .<", len),
                0,
            )
        }),
        work("compile GBNF: rules", 100, |count| {
            let rules =
                (0..count).map(|at| format!("r{at} ::= \"{at}\" [a-z]+ | \"({at}\" root \")\"\n"));
            let names = Vec::from_iter((0..count).map(|at| format!("r{at}"))).join(" | ");
            grammar(Grammar::Gbnf(format!(
                "root ::= {names}\n{}",
                String::from_iter(rules)
            )))
        }),
        work("compile a schema: properties", 100, |count| {
            let schema =
                json!({"type": "object", "properties": members(count, json!({"type": "string"}))});
            grammar(Grammar::JsonSchema(schema.to_string()))
        }),
        work("load a model: layers", 32, |layers| {
            file(
                TinyModel {
                    layers,
                    ..TinyModel::default()
                }
                .bytes(),
            )
        }),
        work("load a model: tokens", 50_000, |vocabulary| {
            file(
                TinyModel {
                    vocabulary,
                    embedding: 32,
                    tied: true,
                    ..TinyModel::default()
                }
                .bytes(),
            )
        }),
        work("load a model: keys", 5_000, |count| {
            let add = |model: TinyModel, at: usize| model.with_key(&format!("key.{at}"), at as u32);
            file((0..count).fold(TinyModel::default(), add).bytes())
        }),
    ]);
    all
}

fn reply(style: ReplyStyle, text: String, calls: usize) -> Call {
    let tools = [Tool::new("f", "", json!({}))];
    Box::new(move || {
        let mut letters = 0;
        let pieces = Vec::from_iter(text.split_inclusive(|_| {
            letters += 1;
            letters % 4 == 0
        }));
        let (message, _) = style.parse(&tools, &pieces, false);
        assert_eq!(message.tool_calls.len(), calls);
        Ok(())
    })
}
