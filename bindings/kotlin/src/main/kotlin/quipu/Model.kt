package quipu

import java.io.File

/** A model's weights, vocabulary and metadata. Threads may share it, and what is made from it outlives [close]. */
public class Model private constructor(pointer: Long) : AutoCloseable {
    internal val handle = Handle("model", pointer, Native::modelFree)

    public val info: ModelInfo get() = ModelInfo(Record(handle.use(Native::modelInfo)))

    /** The keys of the metadata, in the file's order. */
    public val metadataKeys: List<String>
        get() = handle.use { model ->
            List(Record(Native.modelInfo(model)).int("metadata_count")) {
                Record(Native.modelMetadata(model, null, it)).text("key")
            }
        }

    /**
     * The value at [key], such as "general.name", or null if there is none. It is a `Long` (a `ULong` if too
     * large), `Double`, `Boolean`, `String` or a `List` of those, in which an inner array is null.
     */
    public fun metadata(key: String): Any? = handle.use { model ->
        val name = key.utf8()
        val value = try {
            Record(Native.modelMetadata(model, name, WHOLE_VALUE))
        } catch (error: QuipuException) {
            if (error.status == Status.NOT_FOUND) return null else throw error
        }
        if (value.int("value_type") != Header.VALUE_ARRAY) return scalar(value)
        List(value.int("array_len")) { scalar(Record(Native.modelMetadata(model, name, it))) }
    }

    /** A hash that stands for the contents, whatever the path and the parts. */
    public fun identity(): ByteArray = handle.use(Native::modelIdentity)

    /** Brings the weights in from the disk, so that the first reply does not wait for them. */
    public fun warmUp(progress: ProgressListener? = null): Unit = handle.use { Native.modelWarmUp(it, progress) }

    /**
     * [addSpecial] adds the start and end tokens that the model asks for. [parseSpecial] reads text such as
     * "<|im_end|>" as that token, so leave it off for users' text.
     */
    public fun tokenize(text: String, addSpecial: Boolean = true, parseSpecial: Boolean = false): IntArray =
        handle.useWith({
            flag("add_special", addSpecial)
            flag("parse_special", parseSpecial)
        }) { model, options -> Native.tokenize(model, text.utf8(), options) }

    /** The bytes that [token] stands for, which may be part of a character. */
    public fun tokenBytes(token: Int): ByteArray = handle.use { Native.tokenBytes(it, token) }

    /** Whether the model ends its reply with [token]. */
    public fun endsGeneration(token: Int): Boolean = handle.use { Native.tokenEndsGeneration(it, token) }

    /** Renders the model's chat template or [template], with the [variables] of a JSON object, for reading. */
    public fun renderTemplate(variables: String, template: String? = null): String =
        handle.use { Native.renderTemplate(it, template?.utf8(), variables.utf8()) }.decodeToString()

    /** What this model and a full context would take. A `headerOnly` model is enough for every plan. */
    public fun planContext(
        options: ContextOptions = ContextOptions(),
        adapters: List<Adapter> = emptyList(),
    ): MemoryPlan = plan(options::write, adapters, Native::planContext)

    /** As [planContext], for the longest context within the options' budget, or else within the available memory. */
    public fun planLargestContext(
        options: ContextOptions = ContextOptions(),
        adapters: List<Adapter> = emptyList(),
    ): MemoryPlan = plan(options::write, adapters, Native::planLargestContext)

    public fun planEmbedder(
        options: EmbedderOptions = EmbedderOptions(),
        adapters: List<Adapter> = emptyList(),
    ): MemoryPlan = plan(options::write, adapters, Native::planEmbedder)

    /** Where a context would have its layers. No device is opened. */
    public fun planPlacement(options: ContextOptions): Placement =
        readPlacement(handle.useWith(options::write, Native::planPlacement))

    public fun planPlacement(options: EmbedderOptions): Placement =
        readPlacement(handle.useWith(options::write, Native::planEmbedderPlacement))

    override fun close(): Unit = handle.close()

    private fun plan(
        options: RecordWriter.() -> Unit,
        adapters: List<Adapter>,
        planner: (Long, ByteArray, ByteArray) -> ByteArray,
    ): MemoryPlan = handle.useWith(options) { model, settings ->
        withRecord(scaled(adapters.map { it to 1f })) { MemoryPlan(Record(planner(model, settings, it))) }
    }

    private fun scalar(value: Record): Any? = when (value.int("value_type")) {
        Header.VALUE_UINT -> value.long("uint_value").let { if (it < 0) it.toULong() else it }
        Header.VALUE_INT -> value.long("int_value")
        Header.VALUE_FLOAT -> value.real("float_value")
        Header.VALUE_BOOL -> value.flag("bool_value")
        Header.VALUE_TEXT -> value.text("text")
        else -> null
    }

    public companion object {
        private const val WHOLE_VALUE = -1

        /** Loads a GGUF file, and blocks meanwhile. For a split model, give the first part. */
        public fun load(file: File, options: ModelOptions = ModelOptions()): Model = load(source(file), options)

        /** Loads in place from an open file, such as an uncompressed Android asset. */
        public fun load(part: FilePart, options: ModelOptions = ModelOptions()): Model = load(listOf(part), options)

        /** Loads in place from all of a split model's parts, in order. */
        public fun load(parts: List<FilePart>, options: ModelOptions = ModelOptions()): Model =
            load(source(parts), options)

        private fun load(source: RecordWriter.() -> Unit, options: ModelOptions): Model =
            withRecord(source) { from ->
                withRecord(options::write) { Model(Native.modelLoad(from, it, options.progress)) }
            }
    }
}

/** A model's dimensions. */
public class ModelInfo internal constructor(record: Record) {
    /** The family, such as "llama". */
    public val architecture: String = record.text("architecture")
    public val vocabSize: Int = record.int("vocab_size")
    public val trainedContextLength: Int = record.int("trained_context_len")
    public val embeddingLength: Int = record.int("embedding_len")
    public val layerCount: Int = record.int("layer_count")
    public val parameterCount: Long = record.long("parameter_count")
    public val weightBytes: Long = record.long("weight_bytes")
    public val bosToken: Int? = record.int("bos_token").takeIf { it != Header.TOKEN_NONE }
    public val eosToken: Int? = record.int("eos_token").takeIf { it != Header.TOKEN_NONE }

    /** False for a model that only embeds. */
    public val canGenerate: Boolean = record.flag("can_generate")

    /** A model that has one was made for embedding. */
    public val pooling: Pooling? = Pooling.entries.find { it.code == record.int("pooling") }
}

/** The bytes that a model and one context take when the context is full. */
public class MemoryPlan internal constructor(record: Record) {
    public val contextLength: Int = record.int("context_len")

    /** Of the model, its draft and its adapters. The system can drop a mapped file's and read them again. */
    public val weights: Long = record.long("weights")
    public val tokenizer: Long = record.long("tokenizer")
    public val cache: Long = record.long("cache")
    public val scratch: Long = record.long("scratch")

    /** The sum of those four, which is what a budget is held against. */
    public val total: Long = record.long("total")
    public val cachePerToken: Long = record.long("cache_per_token")
}
