package quipu

/** Turns texts into vectors. Its calls block, and take one thread at a time: a second gets [Status.BUSY]. */
public class Embedder(model: Model, options: EmbedderOptions = EmbedderOptions()) : AutoCloseable {
    private val handle =
        Handle("embedder", model.handle.useWith(options::write, Native::embedderCreate), Native::embedderFree)

    public val info: EmbedderInfo = EmbedderInfo(Record(handle.use(Native::embedderInfo)))
    public val placement: Placement get() = readPlacement(handle.use(Native::embedderPlacement))

    public fun embed(text: String, options: EmbedOptions = EmbedOptions()): Embedding =
        embed(listOf(text), options).single()

    /** The library does the batching, and a vector has the same bits whatever texts come with it. */
    public fun embed(texts: List<String>, options: EmbedOptions = EmbedOptions()): List<Embedding> {
        val result = Record(
            handle.useWith({
                options.write(this)
                texts("texts", texts)
            }) { embedder, record -> Native.embed(embedder, record, options.progress) },
        )
        val vectors = result.floats("vectors")
        val tokenCounts = result.longs("token_counts")
        return tokenCounts.mapIndexed { index, tokens ->
            val length = vectors.size / tokenCounts.size
            Embedding(vectors.copyOfRange(index * length, (index + 1) * length), tokens.toInt())
        }
    }

    /** Cuts [text] into passages that [embed] accepts with [options], at paragraphs or sentences where it can. */
    public fun split(
        text: String,
        maxTokens: Int? = null,
        overlapTokens: Int = 0,
        options: EmbedOptions = EmbedOptions(),
    ): List<Passage> {
        val bytes = text.utf8()
        val found = Record(
            handle.useWith({
                options.write(this)
                count("max_tokens", maxTokens)
                count("overlap_tokens", overlapTokens)
            }) { embedder, settings -> Native.embedderSplit(embedder, bytes, settings) },
        )
        var startByte = 0
        var startChar = 0
        return found.longs("starts").zip(found.longs("ends")) { start, end ->
            startChar += bytes.decodeToString(startByte, start.toInt()).length
            startByte = start.toInt()
            val passage = bytes.decodeToString(startByte, end.toInt())
            Passage(passage, startChar until startChar + passage.length)
        }
    }

    /** Replaces the adapters, each with its scale. */
    public fun setAdapters(vararg adapters: Pair<Adapter, Float>): Unit =
        handle.useWith(scaled(adapters.asList()), Native::embedderSetAdapters)

    public fun setGpu(options: GpuOptions): Unit = handle.useWith(options::write, Native::embedderSetGpu)

    public fun releaseGpu(): Unit = handle.use { Native.embedderSetGpu(it, null) }

    override fun close(): Unit = handle.close()
}

/** A text's [vector], and how many tokens were computed for it. */
public class Embedding internal constructor(public val vector: FloatArray, public val tokenCount: Int)

/** A piece of a longer text, and its [range] of indices there. */
public class Passage internal constructor(public val text: String, public val range: IntRange)

/** What an embedder was made with. */
public class EmbedderInfo internal constructor(record: Record) {
    public val pooling: Pooling? = Pooling.entries.find { it.code == record.int("pooling") }
    public val vectorLength: Int = record.int("vector_len")

    /** The most tokens in a text, counting its prefix and special tokens. */
    public val tokenLimit: Int = record.int("token_limit")
    public val batchLength: Int = record.int("batch_len")
    public val threads: Int = record.int("threads")
    public val isa: String = record.text("isa")
    public val queryPrefix: String = record.text("query_prefix")
    public val documentPrefix: String = record.text("document_prefix")
}

/** Options for an [Embedder] or its plan. A null is the library's default. */
@QuipuOptions
public class EmbedderOptions(configure: EmbedderOptions.() -> Unit = {}) {
    /** A model that was made for generating has none of its own, and needs one. */
    public var pooling: Pooling? = null
    public var tokenLimit: Int? = null
    public var batchLength: Int? = null
    public var threads: Int? = null
    public var isa: String? = null
    public var team: Team? = null
    public var gpu: GpuOptions? = null

    init {
        configure()
    }

    internal fun write(to: RecordWriter): Unit = with(to) {
        integer("pooling", pooling?.code)
        count("token_limit", tokenLimit)
        count("batch_len", batchLength)
        count("threads", threads)
        text("isa", isa)
        handle("team", team?.handle)
        gpu?.let { record("gpu", it::write) }
    }
}

/** What goes before each text. Many models tell queries from documents by it. */
public class Prefix private constructor(internal val kind: Int, internal val custom: String? = null) {
    public companion object {
        public val NONE: Prefix = Prefix(Header.PREFIX_NONE)
        public val QUERY: Prefix = Prefix(Header.PREFIX_QUERY)
        public val DOCUMENT: Prefix = Prefix(Header.PREFIX_DOCUMENT)

        public fun custom(text: String): Prefix = Prefix(Header.PREFIX_CUSTOM, text)
    }
}

/** Options for [Embedder.embed]. */
@QuipuOptions
public class EmbedOptions(configure: EmbedOptions.() -> Unit = {}) {
    public var prefix: Prefix = Prefix.NONE

    /** Keeps only this many of each vector's first floats. */
    public var dimensions: Int? = null

    /** Scales each vector to length 1. */
    public var normalize: Boolean = true

    /** Cuts a text that is past the token limit, which is otherwise [Status.CONTEXT_FULL]. */
    public var truncate: Boolean = false

    /** Hears of each pass through the model, and may cancel the call. */
    public var progress: ProgressListener? = null

    init {
        configure()
    }

    internal fun write(to: RecordWriter): Unit = with(to) {
        integer("prefix", prefix.kind)
        text("custom_prefix", prefix.custom)
        count("dimensions", dimensions)
        flag("normalize", normalize)
        flag("truncate", truncate)
    }
}
