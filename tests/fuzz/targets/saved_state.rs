//! Saved sequences and conversations, with their checksums forged so that the rest is read.

use std::io::{self, Read};
use std::sync::LazyLock;

use quipu::{
    ChatOptions, Conversation, Model, Request, Result, Sampler, SamplerOptions, TensorType,
};
use twox_hash::XxHash3_128;

use super::{Fixture, Target, context_for, is_accepted, load};

pub const TARGET: Target = Target {
    name: "saved_state",
    seeds,
    run: |input| (input.split_first()).is_some_and(|(&way, rest)| is_accepted(run(way, rest))),
};

/// Full attention, sliding windows, and the two kinds of recurrent state.
static MODELS: LazyLock<[Model; 4]> = LazyLock::new(|| {
    let file = |name| Fixture::read(name).converted(TensorType::F16);
    ["llama", "gemma3", "lfm2", "qwen35"].map(|name| load(file(name)).unwrap())
});

// The first byte is the model's index, and one of these.
const AS_SEQUENCE: u8 = 0;
const AS_PREFIX: u8 = 4;
const AS_MESSAGES: u8 = 8;
const AS_CONVERSATION: u8 = 12;

/// How many of the input's bytes make a read of `len`. Pages and tokens repeat one number, so that
/// the input is mostly fields. `None` is a checksum.
fn share_of(len: usize) -> Option<usize> {
    match len {
        16 => None,
        8 | 192 => Some(len),
        _ => Some(len.min(4)),
    }
}

/// What is left of the input, the checksum of what was given, and its length.
struct Forger<'a>(&'a [u8], XxHash3_128, usize);

impl Read for Forger<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match share_of(out.len()).map(|len| self.0.split_off(..len)) {
            None => out.copy_from_slice(&self.1.finish_128().to_le_bytes()),
            Some(Some(taken)) => {
                (out.iter_mut().zip(taken.iter().cycle())).for_each(|(a, b)| *a = *b)
            }
            // Zeros would never end a part that is skipped.
            Some(None) if self.2 > 8 << 20 => return Ok(0),
            Some(None) => out.fill(0),
        }
        self.1.write(out);
        self.2 += out.len();
        Ok(out.len())
    }
}

/// Notes the input from which a [`Forger`] would give a state like this one.
struct Recorder<'a>(&'a [u8], Vec<u8>);

impl Read for Recorder<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read_exact(out)?;
        self.1.extend(&out[..share_of(out.len()).unwrap_or(0)]);
        Ok(out.len())
    }
}

fn conversation_for(model: &Model) -> Result<Conversation> {
    let mut options = ChatOptions::default();
    (options.template, options.reply.max_tokens) = (Some("chatml".into()), Some(1));
    Conversation::new(&context_for(model)?.engine(), &options)
}

fn seeds() -> Vec<Vec<u8>> {
    let messages = br#"[{"role": "system", "content": "s"}, {"role": "user", "content": "a"},
        {"role": "assistant", "content": "b", "reasoning_content": "c", "tool_calls":
        [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "d"}]}]"#;
    let empty = conversation_for(&MODELS[0]).unwrap().save_to_vec().unwrap();
    let mut seeds = vec![
        [&[AS_MESSAGES], &messages[..]].concat(),
        [&[AS_CONVERSATION], &empty[..]].concat(),
    ];
    for (index, model) in (0..).zip(MODELS.iter()) {
        let (mut context, tokens) = (context_for(model).unwrap(), [7; 140]);
        let mut request = Request::new(
            tokens.into(),
            Sampler::new(&SamplerOptions::greedy()).unwrap(),
        );
        (request.checkpoints, request.max_tokens) = (vec![10, 70], 0);
        context.engine().submit(request).unwrap().count();
        let mut states = [AS_PREFIX, AS_SEQUENCE, AS_SEQUENCE].map(|way| (way, Vec::new()));
        (context
            .engine()
            .save_prefix(&tokens, &[10, 70], &mut states[0].1))
        .unwrap();
        context.decode(&tokens).unwrap();
        context.save_to(&mut states[1].1).unwrap();
        context.shift(2, 64).unwrap();
        context.save_to(&mut states[2].1).unwrap();
        for (way, state) in states {
            let mut recorder = Recorder(&state, vec![way | index]);
            context_for(model)
                .unwrap()
                .restore_from(&mut recorder)
                .unwrap();
            seeds.push(recorder.1);
        }
    }
    seeds
}

fn run(way: u8, input: &[u8]) -> Result<()> {
    let (model, forger) = (
        &MODELS[usize::from(way % 4)],
        Forger(input, XxHash3_128::new(), 0),
    );
    match way & AS_CONVERSATION {
        AS_SEQUENCE => {
            let mut context = context_for(model)?;
            context.restore_from(forger)?;
            context.decode(&[1])?;
            context.shift(1, context.len() / 2)?;
            context.save_to(io::sink())
        }
        AS_PREFIX => {
            let mut context = context_for(model)?;
            context.engine().restore_prefix(forger)?;
            context.decode(&[7; 12])
        }
        AS_MESSAGES => {
            let (len, checksum) = (input.len() as u64, XxHash3_128::oneshot(input));
            let parts: [&[u8]; 4] = [
                b"QUIPUMSG\x01\0\0\0",
                &len.to_le_bytes(),
                input,
                &checksum.to_le_bytes(),
            ];
            let conversation = conversation_for(model)?;
            conversation.restore_from_slice(&parts.concat())?;
            conversation.save_to_vec().map(drop)
        }
        _ => conversation_for(model)?.restore_from_slice(input).map(drop),
    }
}
