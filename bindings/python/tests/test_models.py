"""Loading, planning and bad files."""

import logging
import os
import pickle

import quipu
from support import EMBEDDING, FILES, HARD_TEXT, HELLO_WORLD, TINY, TestCase, floats, tiny


class Loading(TestCase):
    def test_bad_files_give_the_librarys_status_and_message(self) -> None:
        folder = self.folder()
        (folder / "page.gguf").write_text("<html>Not found</html>" * 9)
        (folder / "half.gguf").write_bytes(TINY.read_bytes()[:-999])
        for name, kind, status in [
            ("absent.gguf", OSError, "io"),
            ("page.gguf", quipu.FileFormatError, "not_gguf"),
            ("half.gguf", quipu.FileFormatError, "truncated"),
        ]:
            with self.assertRaisesRegex(kind, name) as caught:
                quipu.Model(folder / name)
            self.assertIsInstance(caught.exception, quipu.Error)
            self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).status, status)

    def test_a_path_is_not_cut_at_a_nul(self) -> None:
        self.assertRaises(quipu.Error, quipu.Model, f"{TINY}\0.txt")

    def test_split_models_load_by_path_and_by_descriptors(self) -> None:
        paths = sorted((FILES / "笔记 é").iterdir())
        self.assertEqual(quipu.Model(paths[0]).identity(), tiny().identity())
        with paths[0].open("rb") as a, paths[1].open("rb") as b, paths[2].open("rb") as c:
            model = quipu.Model([quipu.FilePart(file) for file in (a, b, c)])
        self.assertEqual(model.identity(), tiny().identity())

    def test_a_model_and_an_adapter_load_from_within_a_larger_file(self) -> None:
        weights, package = TINY.read_bytes(), self.folder() / "package"
        package.write_bytes(bytes(4100) + weights + (FILES / "a.gguf").read_bytes())
        with package.open("rb", buffering=0) as file:
            file.seek(7)
            model = quipu.Model(quipu.FilePart(file, offset=4100, length=len(weights)))
            rest = quipu.FilePart(file.fileno(), offset=4100 + len(weights))
            adapter = quipu.Adapter(model, rest)
            self.assertEqual(file.tell(), 7)
        context = quipu.Context(model, threads=1)
        context.set_adapters([adapter])
        context.decode(HELLO_WORLD)
        self.assertEqual(context.logits(), floats("a.logits"))

    def test_a_pipe_is_refused(self) -> None:
        ends = os.pipe()
        for end in ends:
            self.addCleanup(os.close, end)
        with self.assertRaisesRegex(quipu.FileAccessError, "regular file"):
            quipu.Model(quipu.FilePart(ends[0]))

    def test_progress_is_heard_and_can_stop_a_load(self) -> None:
        fractions = []
        quipu.Model(TINY, mmap=False, progress=fractions.append).warm_up()
        self.assertEqual(fractions[-1], 1)
        with self.assertRaises(ZeroDivisionError):
            quipu.Model(TINY, mmap=False, progress=lambda _: 1 / 0)

    def test_the_log_reaches_logging(self) -> None:
        quipu.set_log_level(logging.DEBUG)
        self.addCleanup(quipu.set_log_level, None)
        with self.assertLogs("quipu", logging.INFO):
            quipu.Model(TINY)
        quipu.set_log_level(None)
        with self.assertNoLogs("quipu", logging.DEBUG):
            quipu.Model(TINY)


class Facts(TestCase):
    def test_info_and_metadata(self) -> None:
        info, metadata = tiny().info, tiny().metadata()
        self.assertEqual((info.architecture, info.pooling), ("llama", "unspecified"))
        self.assertIs(info.can_generate, True)
        self.assertTrue(tiny().ends_generation(info.eos_token))
        pieces = [tiny().token_bytes(token) for token in (0, 0xC3, 268)]
        self.assertEqual(pieces, [b"\0", b"\xc3", b" world"])
        self.assertRaises(quipu.InvalidArgumentError, tiny().token_bytes, 272)
        self.assertFalse(tiny().ends_generation(info.eos_token + 2**32))
        self.assertEqual((metadata["test.largest"], metadata["test.negative"]), (2**64 - 1, -5))
        self.assertIs(metadata["tokenizer.ggml.add_bos_token"], True)
        self.assertEqual(tiny().metadata_array("test.texts"), ["", "a\ufffd"])
        self.assertRaises(LookupError, tiny().metadata_array, "absent")

    def test_text_survives_tokenizing(self) -> None:
        self.assertEqual(tiny().tokenize("hello world", add_special=False), HELLO_WORLD)
        text = f"a\0b {HARD_TEXT}"
        tokens = tiny().tokenize(text)
        self.assertEqual(tiny().detokenize(tokens), text)
        detokenizer = quipu.Detokenizer(tiny())
        self.assertEqual("".join(detokenizer.push([token]) for token in tokens), text)
        with self.assertRaisesRegex(quipu.InvalidArgumentError, "not UTF-8 at byte 1"):
            tiny().tokenize("a\ud800")

    def test_a_template_renders(self) -> None:
        text = tiny().render_template({"messages": [{"role": "user", "content": "é"}]})
        self.assertEqual(text, "<|im_start|>user\né<|im_end|>\n")


class Planning(TestCase):
    def test_a_header_is_enough(self) -> None:
        start = self.folder() / "start.gguf"
        start.write_bytes(TINY.read_bytes()[: -tiny().info.weight_bytes // 2])
        header = quipu.Model(start, header_only=True)
        plan = header.plan_context(context_len=1024)
        self.assertEqual(plan, tiny().plan_context(context_len=1024))
        self.assertEqual(plan.total, plan.weights + plan.tokenizer + plan.cache + plan.scratch)
        self.assertLess(header.plan_context(context_len=512).cache, plan.cache)
        with_draft = header.plan_context(context_len=1024, draft_model=header)
        self.assertGreater(with_draft.total, plan.total)
        self.assertEqual(header.plan_largest_context(memory_budget=plan.total).context_len, 1024)
        self.assertGreater(quipu.Model(EMBEDDING, header_only=True).plan_embedder().total, 0)

    def test_a_budget_is_kept(self) -> None:
        self.assertRaises(MemoryError, quipu.Context, tiny(), memory_budget=1000)
        self.assertGreater(quipu.available_memory(), 1000)

    def test_gpu_options_reach_the_library(self) -> None:
        placement = tiny().plan_placement(gpu={"layers": 2, "memory_budget": 1 << 30})
        self.assertEqual((placement.gpu_layers, placement.shares[0].layers), (2, 2))
        context = quipu.Context(tiny(), threads=1)
        self.assertEqual(context.placement(), quipu.Placement(gpu_layers=0, reason="", shares=()))
        with self.assertRaisesRegex(ValueError, "layers must be one of all, auto"):
            context.set_gpu({"layers": "many"})

    def test_layers_move_to_a_gpu_and_back(self) -> None:
        try:
            usable = [gpu for gpu in quipu.gpus() if not gpu.lack]
        except quipu.UnsupportedError:
            usable = []
        if not usable and not os.environ.get("CI"):
            self.skipTest("there is no Vulkan device")
        gpu = quipu.GpuOptions(layers=1, device_uuids=[usable[0].uuid], folder=self.folder())
        context = quipu.Context(tiny(), threads=1, context_len=64, gpu=gpu)
        self.assertEqual(context.placement().shares[0].device.name, usable[0].name)
        context.release_gpu()
        self.assertEqual(context.placement().gpu_layers, 0)
        context.set_gpu(gpu)
        self.assertEqual(context.placement().gpu_layers, 1)

        model, by_index = quipu.Model(EMBEDDING), {"layers": "all", "devices": [usable[0].index]}
        embedder = quipu.Embedder(model, threads=1)
        embedder.set_gpu({**by_index, "folder": gpu["folder"]})
        planned = model.plan_embedder_placement(gpu=by_index).gpu_layers
        self.assertEqual((embedder.placement().gpu_layers, planned > 0), (planned, True))
        embedder.release_gpu()
        self.assertEqual(embedder.placement().gpu_layers, 0)
