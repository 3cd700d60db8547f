"""The token level and embeddings give the Rust API's bits."""

import math
from array import array

import quipu
from support import EMBEDDING, FILES, HARD_TEXT, HELLO_WORLD, TestCase, floats, tiny, tiny_context

SAMPLING = {"temperature": 1.5, "top_k": 30, "top_p": 0.9, "min_p": 0.2, "choice": 2}
SEED = 0x1234_5678_9ABC_DEF0
TEXTS = ["hello world", "", "the end"]


def after_hello_world(**options: object) -> quipu.Context:
    context = tiny_context(context_len=100, **options)
    context.decode(HELLO_WORLD)
    return context


def joined(embeddings: list[quipu.Embedding]) -> array:
    return sum((each.vector for each in embeddings), array("f"))


class Tokens(TestCase):
    def test_logits_follow_the_options(self) -> None:
        self.assertEqual(after_hello_world().logits(), floats("default.logits"))
        yarn = after_hello_world(rope_scaling="yarn", rope_factor=4, yarn_original_len=64)
        self.assertEqual(yarn.logits(), floats("yarn.logits"))
        team = quipu.Team(threads=1, priority="low")
        team.set_thread_limit(1)
        self.assertEqual(team.size, 1)
        on_team = after_hello_world(team=team, isa="scalar")
        self.assertEqual((on_team.logits(), on_team.info.isa), (floats("default.logits"), "scalar"))

    def test_adapters_take_scales(self) -> None:
        context = tiny_context()
        a, b = (quipu.Adapter(tiny(), FILES / name) for name in ("a.gguf", "b.gguf"))
        self.assertNotEqual(a.identity(), b.identity())
        context.set_adapters({a: 0.5, b: -2})
        context.decode(HELLO_WORLD)
        self.assertEqual(context.logits(), floats("both.logits"))

    def test_a_loop_and_a_request_sample_the_same_tokens(self) -> None:
        expected = array("I", (FILES / "reply.tokens").read_bytes()).tolist()
        context, sampler = after_hello_world(), quipu.Sampler(tiny(), seed=SEED, **SAMPLING)
        for _ in expected:
            context.decode([sampler.sample(context)])
        self.assertEqual((context.tokens()[2:], sampler.info.seed), (expected, SEED))
        drafting = tiny_context(draft_model=tiny())
        reply = drafting.submit(HELLO_WORLD, sampler=sampler, max_tokens=40, ignore_end=True)
        tokens = [token for e in reply if isinstance(e, quipu.Text) for token in e.tokens]
        self.assertEqual(tokens, expected)

    def test_biases_constraints_and_own_logits_steer(self) -> None:
        logits = floats("default.logits")
        best, second = sorted(range(len(logits)), key=logits.__getitem__, reverse=True)[:2]
        self.assertEqual(quipu.Sampler(tiny(), temperature=0).sample_logits(logits), best)
        banning = quipu.Sampler(tiny(), temperature=0, logit_bias={best: -math.inf})
        self.assertEqual(banning.sample_logits(logits.tolist()), second)
        sampler = quipu.Sampler(tiny(), dry_breakers=[], dry_multiplier=1)
        sampler.constrain(quipu.Constraint(tiny(), choices=[HARD_TEXT]))
        result = tiny_context().submit(HELLO_WORLD, sampler=sampler, stop="𠮷").result()
        self.assertEqual((result.text, result.summary.finish), ("👩‍👩‍👧 ", "stop_string"))

    def test_a_sampler_accepts_tokens_remembers_them_and_resets(self) -> None:
        sampler, flat = (
            quipu.Sampler(tiny(), temperature=0, presence_penalty=9),
            [0.0] * tiny().info.vocab_size,
        )
        a, b = (tiny().tokenize(letter, add_special=False)[0] for letter in "ab")
        sampler.constrain(quipu.Constraint(tiny(), regex="[ab]"))
        sampler.set_history([a])
        self.assertEqual(sampler.sample_logits(flat), b)
        self.assertTrue(sampler.info.must_end)
        sampler.reset()
        self.assertFalse(sampler.info.is_complete)
        self.assertRaises(quipu.InvalidArgumentError, sampler.accept, HELLO_WORLD[0])
        sampler.constrain(None)
        sampler.accept(HELLO_WORLD[0])
        self.assertRaises(TypeError, quipu.Constraint, tiny(), regex="a", choices=["a"])

    def test_a_request_of_no_tokens_leaves_its_prompt_for_the_next(self) -> None:
        context, prompt = tiny_context(), HELLO_WORLD * 50
        context.submit(prompt, max_tokens=0, checkpoints=[10, 20]).result()
        self.assertGreater(context.submit(prompt, max_tokens=1).result().summary.reused_tokens, 90)

    def test_sequences(self) -> None:
        context = tiny_context(parallel=2)
        context.decode(HELLO_WORLD[:1])
        fork, fresh = context.fork(), context.new_sequence()
        context.decode_many({fork: HELLO_WORLD[1:], fresh: HELLO_WORLD})
        for sequence in (fork, fresh):
            context.select(sequence)
            self.assertEqual(
                (context.selected, context.logits()), (sequence, floats("default.logits"))
            )
        context.remove_sequence(fork)
        self.assertRaises(quipu.Error, context.select, fork)
        context.decode([1, 2, 3], logits_rows=3)
        self.assertEqual(len(context.logits()), 3 * tiny().info.vocab_size)
        self.assertEqual(context.shift(keep=1, drop=2), 5 - len(context.tokens()))
        context.truncate(1)
        self.assertEqual(context.tokens(), HELLO_WORLD[:1])

    def test_state_is_saved_to_a_file_and_to_bytes(self) -> None:
        saved, path, context = after_hello_world(), self.folder() / "state", tiny_context()
        saved.save(path)
        context.restore(path)
        self.assertEqual(context.logits(), floats("default.logits"))
        context.clear()
        context.restore_bytes(bytearray(saved.save_bytes()))
        self.assertEqual(context.tokens(), HELLO_WORLD)
        self.assertRaises(quipu.FileFormatError, context.restore_bytes, path.read_bytes()[:-9])

    def test_mistakes_raise_and_do_not_wrap_or_crash(self) -> None:
        context = tiny_context(context_len=8)
        self.assertRaises(quipu.ContextFullError, context.decode, range(9))
        for tokens in ([-1], [2**32], [10**6], []):
            self.assertRaises(quipu.InvalidArgumentError, context.decode, tokens)
        self.assertRaises(quipu.InvalidArgumentError, context.truncate, 2**64)
        self.assertRaisesRegex(ValueError, "threads is out of range", tiny_context, threads=-1)
        self.assertRaisesRegex(ValueError, "one of f16, q8_0, q4_0", tiny_context, key_type="q5")
        self.assertRaisesRegex(TypeError, "n_ctx", tiny_context, n_ctx=8)
        self.assertRaises(TypeError, tiny_context, draft_model=context)
        self.assertRaises(TypeError, quipu.Context, "model.gguf")
        self.assertRaises(TypeError, quipu.Conversation, tiny())
        self.assertRaises(TypeError, context.set_adapters, [tiny()])
        self.assertRaises(TypeError, context.truncate, "1")
        self.assertRaises(TypeError, quipu.Model, 3)


class Embeddings(TestCase):
    def setUp(self) -> None:
        self.model = quipu.Model(EMBEDDING)
        self.embedder = quipu.Embedder(self.model, threads=1)

    def test_vectors_follow_the_options(self) -> None:
        for name, options in [
            ("default", {}),
            ("document", {"prefix": "document"}),
            ("document", {"custom_prefix": "D:"}),
            ("short-query", {"prefix": "query", "dimensions": 5, "normalize": False}),
        ]:
            vectors = joined(self.embedder.embed(TEXTS, **options))
            self.assertEqual(vectors, floats(f"{name}.vectors"))
        by_last = quipu.Embedder(self.model, pooling="last", threads=1)
        self.assertEqual(joined(by_last.embed(TEXTS)), floats("last.vectors"))
        self.embedder.set_adapters({quipu.Adapter(self.model, FILES / "a.gguf"): 3})
        self.assertEqual(joined(self.embedder.embed(TEXTS)), floats("a.vectors"))

    def test_progress_is_heard_and_cancels_by_raising(self) -> None:
        heard: list[float] = []
        self.embedder.embed(TEXTS, progress=heard.append)
        self.assertEqual(heard, [0, 1])
        self.assertRaises(ZeroDivisionError, self.embedder.embed, TEXTS, progress=lambda it: 1 / it)

    def test_tokens_embed_as_their_texts_do(self) -> None:
        tokens = [self.embedder.tokenize(text) for text in TEXTS]
        embeddings = self.embedder.embed_tokens(tokens)
        self.assertEqual(embeddings, self.embedder.embed(TEXTS))
        self.assertEqual([each.token_count for each in embeddings], list(map(len, tokens)))
        self.assertEqual(self.embedder.embed([]), [])
        self.assertRaises(TypeError, self.embedder.embed, "one text")

    def test_a_long_text_is_refused_or_split_by_characters(self) -> None:
        text = f"{HARD_TEXT}. " * 40
        self.assertRaisesRegex(quipu.ContextFullError, r"texts\[0\]", self.embedder.embed, [text])
        passages = self.embedder.split(text, max_tokens=30)
        self.assertEqual([each.text for each in passages], [f"{HARD_TEXT}."] * 40)
        self.assertEqual(passages[1].start, len(HARD_TEXT) + 2)
