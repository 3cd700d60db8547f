package quipu.tests

import kotlin.test.*
import quipu.*

val embeddingModel: Model by lazy { Model.load(fixture("embedding.gguf")) }

private fun Embedder.assertGives(expected: String, options: EmbedOptions = EmbedOptions()) =
    assertEquals(
        fixtureFloats(expected).asList(),
        embed(listOf("hello world", "", "the end"), options).flatMap { it.vector.asList() },
    )

fun embeddingTests() {
    test("vectors have Rust's bits, under each option") {
        Embedder(embeddingModel).use { embedder ->
            assertEquals(64, embedder.info.vectorLength)
            embedder.assertGives("default.vectors")
            embedder.assertGives("document.vectors", EmbedOptions { prefix = Prefix.DOCUMENT })
            embedder.assertGives(
                "document.vectors",
                EmbedOptions { prefix = Prefix.custom(embedder.info.documentPrefix) },
            )
            embedder.assertGives(
                "short-query.vectors",
                EmbedOptions { prefix = Prefix.QUERY; dimensions = 5; normalize = false },
            )
            assertEquals(emptyList(), embedder.embed(emptyList()))
            assertStatus(Status.INVALID_ARGUMENT) { embedder.embed("a", EmbedOptions { dimensions = 65 }) }
            val heard = ArrayList<Float>()
            embedder.assertGives("default.vectors", EmbedOptions { progress = ProgressListener(heard::add) })
            assertEquals(listOf(0f, 1f), heard)
            assertStatus(Status.CANCELLED) { embedder.embed("a", EmbedOptions { progress = ProgressListener { false } }) }
            embedder.setGpu(GpuOptions())
            assertNotNull(embedder.placement.reason)
            embedder.releaseGpu()
            embedder.setAdapters(Adapter.load(embeddingModel, fixture("a.gguf")) to 3f)
            embedder.assertGives("a.vectors")
        }
        Embedder(embeddingModel, EmbedderOptions { pooling = Pooling.LAST }).use { it.assertGives("last.vectors") }
    }

    test("a long text is refused, truncated or split") {
        val options = EmbedderOptions { tokenLimit = 32 }
        val smallBatches = embeddingModel.planEmbedder(EmbedderOptions { tokenLimit = 32; batchLength = 4 })
        assertTrue(smallBatches.scratch < embeddingModel.planEmbedder().scratch)
        assertEquals(0, embeddingModel.planPlacement(options).gpuLayers)
        val embedder = Embedder(embeddingModel, options)
        val text = "𠮷 é one. Заметки two.\n\n".repeat(10)
        assertStatus(Status.CONTEXT_FULL, "32") { embedder.embed(text) }
        assertEquals(32, embedder.embed(text, EmbedOptions { truncate = true }).tokenCount)

        val passages = embedder.split(text)
        assertEquals(
            text.filterNot(Char::isWhitespace),
            passages.joinToString("") { it.text }.filterNot(Char::isWhitespace),
        )
        for (passage in passages + embedder.split(text, maxTokens = 20, overlapTokens = 8)) {
            assertEquals(passage.text, text.substring(passage.range))
            assertTrue(embedder.embed(passage.text).tokenCount <= 32)
        }
    }
}
