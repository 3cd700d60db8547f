//! Text files and escapes, seen through `tokenize`, whose ids below 256 are bytes.

use crate::common::{BOS, EOS, TinyModel};
use crate::sandbox::{Outcome, Sandbox};

const TOKENIZE: &str = "tokenize -m m.gguf --ids";

/// The ids of a text that holds none of the tiny vocabulary's merges.
fn byte_ids(text: &str) -> String {
    format!("{:?}\n", text.as_bytes())
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_encoding_gives_the_same_tokens_with_line_ends_kept() {
    let sandbox = Sandbox::new();
    let alphabet = [
        "X",
        "7",
        "\r\n",
        "\n",
        "\r",
        "\\",
        "é",
        "𠮷",
        "👩‍👧",
        "\u{feff}",
    ];
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..12 {
        let middle: String = (0..8).map(|_| rng.choice(alphabet).unwrap()).collect();
        let text = format!("Q{middle}\r\n\n");
        let marked = format!("\u{feff}{text}");
        for bytes in [
            text.clone().into_bytes(),
            marked.clone().into_bytes(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
        ] {
            sandbox.write("文 本.txt", bytes);
            let ids = sandbox.quipu(TOKENIZE).args(["-f", "文 本.txt"]).prints();
            assert_eq!(ids, byte_ids(&text));
        }
    }
    for (bytes, text) in [
        (utf16("QéZ", u16::to_le_bytes), "QéZ"),
        (utf16("QéZ", u16::to_be_bytes), "QéZ"),
        (b"Q\0ZZ".to_vec(), "Q\0ZZ"),
        (Vec::new(), ""),
    ] {
        let ids = sandbox
            .quipu(TOKENIZE)
            .args(["-f", "-"])
            .input(bytes)
            .prints();
        assert_eq!(ids, byte_ids(text));
    }
}

#[test]
fn bad_text_is_refused_with_its_position() {
    let sandbox = Sandbox::new();
    for (bytes, words) in [
        (
            &b"one\ncaf\xe9"[..],
            &["t.txt", "UTF-8 at byte 7", "0xe9", "line 2"][..],
        ),
        (b"\xef\xbb\xbfab\xf0\x9f", &["UTF-8 at byte 5"]),
        (b"\xff\xfea\0\0\xd8b\0", &["UTF-16 at byte 4"]),
        (b"\xff\xfea\0b", &["UTF-16 at byte 4"]),
        (b"\xff\xfe\0\0a\0\0\0", &["UTF-32"]),
    ] {
        sandbox.write("t.txt", bytes);
        sandbox
            .quipu(TOKENIZE)
            .args(["-f", "t.txt"])
            .fails_with(words);
    }
    sandbox
        .quipu(TOKENIZE)
        .args(["-p", r"ab\xff"])
        .fails_with(&["prompt", "byte 2"]);
    sandbox
        .quipu(TOKENIZE)
        .args(["-f", "absent.txt"])
        .fails_with(&["absent.txt"]);

    let huge = std::fs::File::create(sandbox.path("huge.txt")).unwrap();
    huge.set_len(1 << 30).unwrap();
    sandbox
        .quipu(TOKENIZE)
        .args(["-f", "huge.txt"])
        .fails_with(&["MiB at most"]);
}

#[test]
fn escapes_are_expanded_in_arguments_and_in_files_only_on_request() {
    let sandbox = Sandbox::new();
    let typed = r#"A\n\r\t\'\"\\n\x41\xc3\xa9\q\xZ1\x4\"#;
    let meant = "A\n\r\t'\"\\nAé\\q\\xZ1\\x4\\";
    sandbox.write("t.txt", typed);
    for (flags, text) in [
        (&["-p", typed][..], meant),
        (&["--no-escape", "-p", typed], typed),
        (&["--no-escape", "-e", "-p", typed], meant),
        (&["-f", "t.txt"], typed),
        (&["-e", "-f", "t.txt"], meant),
    ] {
        assert_eq!(sandbox.quipu(TOKENIZE).args(flags).prints(), byte_ids(text));
    }
}

#[test]
fn special_tokens_follow_the_flags_on_a_file_without_weights() {
    let model = TinyModel::default().with_key("tokenizer.ggml.add_bos_token", true);
    let sandbox = Sandbox::new();
    let vocabulary = quipu::tools::Writer::write_file(Vec::new(), &model.metadata(), &[]);
    sandbox.write("m.gguf", vocabulary.unwrap());
    let ids = |flags: &str| {
        sandbox
            .quipu(&format!("{TOKENIZE} -p A<|im_end|> {flags}"))
            .prints()
    };
    assert_eq!(ids(""), format!("[{BOS}, 65, {EOS}]\n"));
    assert_eq!(ids("--no-bos"), format!("[65, {EOS}]\n"));
    assert_eq!(ids("--no-bos --no-parse-special"), byte_ids("A<|im_end|>"));

    let listed = sandbox
        .quipu("tokenize -m m.gguf -p helloé --no-bos --show-count")
        .prints();
    let expected = "   263 -> 'hello'\n   195 -> '\\xc3'\n   169 -> '\\xa9'\n";
    assert_eq!(listed, format!("{expected}Total number of tokens: 3\n"));
}

#[test]
fn a_flag_names_the_pre_tokenizer_that_a_file_lacks() {
    let sandbox = Sandbox::with(&TinyModel::default().without("tokenizer.ggml.pre"));
    let refusal = sandbox.quipu(TOKENIZE).args(["-p", "Q"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("--pre-tokenizer"));
    let named = ["--pre-tokenizer", "gpt-2", "-p", "hello world"];
    assert_eq!(sandbox.quipu(TOKENIZE).args(named).prints(), "[263, 268]\n");
    let reply = |sandbox: &Sandbox| {
        sandbox
            .quipu("run -m m.gguf -n 4 --temp 0")
            .args(named)
            .prints()
    };
    assert_eq!(reply(&sandbox), reply(&Sandbox::new()));
}
