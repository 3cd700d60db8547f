package quipu.tests

import kotlin.test.*
import kotlinx.coroutines.flow.toList
import quipu.*

private fun afterHello(configure: ContextOptions.() -> Unit = {}) =
    tinyContext { contextLength = 100; configure() }.apply { decode(HELLO_WORLD) }

private fun fixtureSampler() = Sampler(
    tiny,
    SamplerOptions { temperature = 1.5f; topK = 30; topP = 0.9f; minP = 0.2f; seed = 0x123456789abcdef0; choice = 2 },
)

fun tokenTests() {
    test("text goes to tokens and back, a byte at a time") {
        assertContentEquals(intArrayOf(269) + HELLO_WORLD, tiny.tokenize("hello world"))
        assertContentEquals(intArrayOf(269), tiny.tokenize(""))
        assertContentEquals(intArrayOf(271), tiny.tokenize("<|im_end|>", addSpecial = false, parseSpecial = true))
        assertEquals(" world", tiny.tokenBytes(268).decodeToString())
        assertStatus(Status.INVALID_ARGUMENT) { tiny.tokenBytes(272) }
        assertTrue(tiny.endsGeneration(271) && !tiny.endsGeneration(-1))

        val text = "$AWKWARD\u0000!"
        val tokens = tiny.tokenize(text, addSpecial = false)
        assertEquals(text.encodeToByteArray().map { it.toUByte().toInt() }, tokens.asList())
        Detokenizer(tiny, showSpecial = true).use { detokenizer ->
            assertEquals(text, tokens.joinToString("") { detokenizer.add(it) })
            assertEquals("<|im_end|>", detokenizer.add(271, 0xf0))
            assertEquals("\ufffd", detokenizer.finish())
            assertStatus(Status.INVALID_ARGUMENT) { detokenizer.add(-1) }
        }
    }

    test("logits have Rust's bits, under each RoPE option and with adapters") {
        assertContentEquals(fixtureFloats("default.logits"), afterHello { isa = "scalar" }.logits())
        assertContentEquals(fixtureFloats("base.logits"), afterHello { ropeBase = 500f }.logits())
        val yarn = afterHello { ropeScaling = RopeScaling.YARN; ropeFactor = 4f; yarnOriginalLength = 64 }
        assertContentEquals(fixtureFloats("yarn.logits"), yarn.logits())

        val (a, b) = listOf("a.gguf", "b.gguf").map { Adapter.load(tiny, fixture(it)) }
        val context = tinyContext().apply { setAdapters(a to 0.5f, b to -2f) }
        listOf(a, b).forEach(Adapter::close)
        context.decode(HELLO_WORLD)
        assertContentEquals(fixtureFloats("both.logits"), context.logits())
        context.setAdapters()
        context.clear()
        context.decode(HELLO_WORLD, logitsRows = 2)
        assertContentEquals(fixtureFloats("default.logits"), context.logits().copyOfRange(272, 544))
        assertStatus(Status.INVALID_ARGUMENT) { Adapter.load(tiny, fixture("wider.gguf")) }
    }

    test("a sampler gives Rust's tokens, in a loop and in a request") {
        val expected = fixtureBuffer("reply.tokens").run { List(40) { getInt() } }
        val context = afterHello()
        val looping = fixtureSampler()
        assertEquals(expected, List(40) { looping.sample(context).also { context.decode(intArrayOf(it)) } })
        assertEquals(0x123456789abcdef0, looping.seed)

        val options = RequestOptions { sampler = fixtureSampler(); maxTokens = 40; ignoreEnd = true }
        val events = context.submit(HELLO_WORLD, options).events.toList()
        assertEquals(expected, events.filterIsInstance<Event.Text>().flatMap { it.tokens }.map { it.id })
    }

    test("biases, penalties, constraints and stop strings reach the sampler") {
        val flat = FloatArray(272)
        val options = SamplerOptions {
            temperature = 0f
            presencePenalty = 5f
            logitBias = mapOf(7 to 2f, 9 to 1f)
            dryBreakers = listOf("é")
        }
        val biased = Sampler(tiny, options)
        assertEquals(7, biased.sample(flat))
        biased.reset()
        biased.setHistory(intArrayOf(7))
        assertEquals(9, biased.sample(flat))

        val chooser = Sampler(tiny).apply { Constraint(tiny, listOf("xyz", "𠮷")).use(::constrain) }
        assertStatus(Status.INVALID_ARGUMENT) { chooser.accept('a'.code) }
        chooser.accept('x'.code)
        assertFalse(chooser.isComplete)
        assertEquals(listOf('y'.code, 'z'.code), List(2) { chooser.sample(flat) })
        assertTrue(chooser.isComplete && chooser.mustEnd)

        chooser.constrain(Constraint(tiny, Grammar.gbnf("""root ::= "xyéz"""")))
        val stopped =
            tinyContext().submit(HELLO_WORLD, RequestOptions { sampler = chooser; stop = listOf("q", "é") }).await()
        assertEquals("xy" to Finish.STOP_STRING, stopped.text to stopped.summary.finish)
        chooser.constrain(null)
        assertTrue(chooser.isComplete)
    }

    test("sequences fork, decode together and shift") {
        val context = tinyContext { parallel = 2 }
        context.decode(intArrayOf(263))
        val (first, forked, fresh) = listOf(context.selectedSequence, context.fork(), context.newSequence())
        context.decode(mapOf(forked to intArrayOf(268), fresh to HELLO_WORLD))
        assertEquals(1, context.tokenCount)
        for (sequence in listOf(forked, fresh)) {
            context.selectedSequence = sequence
            assertContentEquals(fixtureFloats("default.logits"), context.logits())
        }
        context.removeSequence(first)
        assertStatus(Status.INVALID_ARGUMENT) { context.selectedSequence = first }
        context.decode(IntArray(60) { it })
        val dropped = context.shift(keep = 2, drop = 10)
        assertContentEquals(HELLO_WORLD + IntArray(60 - dropped) { it + dropped }, context.tokens())
        assertTrue(dropped >= 10)
    }

    test("a sequence is saved and restored, as a file and as bytes") {
        val saved = afterHello().apply { save(awkwardPath("hello.state")) }.saveToByteArray()
        assertContentEquals(fixtureFloats("default.logits"), tinyContext().apply { restore(saved) }.logits())
        assertContentEquals(HELLO_WORLD, tinyContext().apply { restore(awkwardPath("hello.state")) }.tokens())
        assertStatus(Status.TRUNCATED) { tinyContext().restore(saved.copyOf(saved.size / 2)) }
    }
}
