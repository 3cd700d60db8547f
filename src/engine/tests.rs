//! What only the library's own responders and backends can do to an engine.

use std::ops::Range;
use std::sync::{Arc, mpsc};

use super::*;
use crate::backend::{Backend, Pass, Sink, Source};
use crate::cache::{Block, PageId, Shelf};
use crate::error::{Result, error};
use crate::gguf::{LoadOptions, Metadata, Tensor, Writer};
use crate::plan::Lora;
use crate::profile::Profile;
use crate::{ErrorKind, Model, TensorType, Token};

/// One layer, with 32 of everything.
fn context() -> Context {
    let mut metadata = Metadata::new();
    metadata.set("general.architecture", "llama");
    for key in ["block_count", "attention.head_count"] {
        metadata.set(format!("llama.{key}"), 1_u32);
    }
    for key in ["context_length", "embedding_length", "feed_forward_length"] {
        metadata.set(format!("llama.{key}"), 32_u32);
    }
    metadata.set("llama.attention.layer_norm_rms_epsilon", 1e-5_f32);
    let mut rng = fastrand::Rng::with_seed(1);
    let names = "token_embd output_norm blk.0.attn_norm blk.0.attn_q blk.0.attn_k blk.0.attn_v \
                 blk.0.attn_output blk.0.ffn_norm blk.0.ffn_gate blk.0.ffn_up blk.0.ffn_down";
    let tensors = Vec::from_iter(names.split(' ').map(|name| {
        let dims = vec![32; if name.ends_with("norm") { 1 } else { 2 }];
        let values =
            (0..dims.iter().product()).flat_map(|_: usize| (rng.f32() - 0.5).to_le_bytes());
        let data = Vec::from_iter(values).into();
        Tensor {
            name: format!("{name}.weight"),
            ty: TensorType::F32,
            dims,
            data,
        }
    }));
    let file = Writer::write_file(Vec::new(), &metadata, &tensors).unwrap();
    let model = Model::load(
        crate::Source::Memory(vec![file.into()]),
        LoadOptions::default(),
    );
    Context::new(&model.unwrap(), &ContextOptions::default()).unwrap()
}

/// Always says `token`, and ends by running `finish`.
struct Script<F> {
    token: Option<Token>,
    finish: Option<F>,
}

impl<F: FnOnce() -> Option<Vec<Token>> + Send> Responder for Script<F> {
    fn respond(&mut self, _: &[f32], _: &mut Vec<Event>) -> Result<Step> {
        let token = self.token.expect("a fault in a responder");
        Ok(Step {
            token,
            finish: None,
        })
    }

    fn finish(&mut self, _: &mut Done, _: &mut Vec<Event>) -> Result<Option<Vec<Token>>> {
        Ok(self.finish.take().expect("it finishes only once")())
    }
}

fn submit(
    engine: &Engine,
    prompt: &[Token],
    token: Option<Token>,
    finish: impl FnOnce() -> Option<Vec<Token>> + Send + 'static,
) -> Reply {
    let task = Task {
        prompt: prompt.to_vec(),
        max_tokens: 2,
        priority: 0,
        when_full: WhenFull::Stop,
        checkpoints: Vec::new(),
        speculate: false,
    };
    let finish = Some(finish);
    engine
        .submit_task(task, Box::new(Script { token, finish }))
        .unwrap()
}

fn done(reply: Reply) -> Done {
    match reply.last() {
        Some(Event::Done(done)) => done,
        other => panic!("{other:?}"),
    }
}

/// Fails every pass, or panics in it.
struct Faulty {
    panics: bool,
}

impl Backend for Faulty {
    fn run(&mut self, _: &Pass, out: &mut [f32], _: &mut Profile) -> Result<()> {
        out.fill(f32::NAN);
        assert!(!self.panics, "a fault in a kernel");
        Err(error!(Internal, "a fault in a kernel"))
    }
    fn project(&mut self, _: &[f32], _: &mut [f32]) -> Result<()> {
        unreachable!()
    }
    fn set_adapters(&mut self, _: &[(Arc<Lora>, f32)]) -> Result<()> {
        unreachable!()
    }
    fn release_scratch(&mut self) {}
    fn block_bytes(&self, _: Shelf) -> usize {
        0
    }
    fn copy_page(&mut self, _: usize, _: PageId, _: PageId) {
        unreachable!()
    }
    fn save_block(&self, _: Block, _: &mut Sink) -> Result<()> {
        unreachable!()
    }
    fn load_block(&mut self, _: Block, _: &mut Source) -> Result<()> {
        unreachable!()
    }
    fn release_blocks(&mut self, _: Shelf, _: Range<u32>) {}
}

#[test]
fn a_fault_in_a_pass_ends_its_requests_and_changes_no_sequence() {
    for panics in [false, true] {
        let (mut context, mut untroubled) = (context(), context());
        let engine = context.engine();
        let swap = |backend| {
            let mut machine = engine.shared().visit(false).unwrap();
            std::mem::replace(&mut machine.runner.backend, backend)
        };
        context.decode(&[1, 2]).unwrap();
        let (logits, real) = (context.logits().to_vec(), swap(Box::new(Faulty { panics })));
        assert_eq!(
            context.decode(&[9]).unwrap_err().kind(),
            ErrorKind::Internal
        );
        assert_eq!(
            (context.tokens(), context.logits()),
            (&[1, 2][..], &logits[..])
        );

        engine.pause();
        let replies = [5, 6].map(|token| submit(&engine, &[token], Some(1), || None));
        engine.resume();
        for done in replies.map(done) {
            assert_eq!(done.finish, Finish::Failed);
            assert!(
                done.error
                    .unwrap()
                    .message()
                    .contains("a fault in a kernel")
            );
        }

        swap(real);
        assert_eq!(
            done(submit(&engine, &[5], Some(1), || None)).finish,
            Finish::MaxTokens
        );
        context.decode(&[3]).unwrap();
        untroubled.decode(&[1, 2, 3]).unwrap();
        assert_eq!(context.logits(), untroubled.logits());
    }
}

#[test]
fn a_fault_in_a_responder_ends_only_its_own_request() {
    let engine = context().engine();
    let replies = [
        submit(&engine, &[1], None, || None),
        submit(&engine, &[1], Some(32), || None),
        submit(&engine, &[1], Some(1), || panic!("a fault at the end")),
        submit(&engine, &[1], Some(1), || None),
    ];
    let kinds = replies.map(|reply| done(reply).error.map(|error| error.kind()));
    let internal = Some(ErrorKind::Internal);
    assert_eq!(kinds, [internal, internal, internal, None]);
}

#[test]
fn the_scheduler_may_drop_the_last_owner() {
    let engine = context().engine();
    let (insides, (sender, receiver)) = (Arc::downgrade(engine.shared()), mpsc::channel::<Reply>());
    let own_reply = move || receiver.recv().ok().and(None);
    let reply = submit(&engine, &[1], Some(1), own_reply);
    drop(engine);
    sender.send(reply).unwrap();
    while insides.strong_count() > 0 {
        std::thread::yield_now();
    }
}

#[test]
fn what_is_computed_ahead_is_reused_and_never_makes_the_context_busy() {
    let mut context = context();
    let engine = context.engine();
    done(submit(&engine, &[1], Some(1), || Some(vec![2; 20])));
    assert_eq!(
        done(submit(&engine, &[2; 25], Some(1), || Some(vec![3; 20]))).reused_tokens,
        20
    );
    assert_eq!(engine.save_prefix(&[3; 25], &[], Vec::new()).unwrap(), 20);
    for next in [vec![4; 20], vec![4; 33], vec![99]] {
        assert_eq!(
            done(submit(&engine, &[1], Some(1), || Some(next))).finish,
            Finish::MaxTokens
        );
        context.decode(&[1]).unwrap();
    }
}
