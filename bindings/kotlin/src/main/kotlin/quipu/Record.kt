package quipu

import java.io.ByteArrayOutputStream
import java.io.File
import java.nio.ByteBuffer
import java.nio.ByteOrder
import kotlin.time.Duration
import kotlin.time.Duration.Companion.seconds

// Structs cross as records, whose format jni/record.h gives.

private const val WORD = 8

private fun padded(size: Int): Int = (size + WORD - 1) / WORD * WORD

private fun packed(size: Int, fill: ByteBuffer.() -> Unit): ByteArray =
    ByteBuffer.allocate(size).order(ByteOrder.nativeOrder()).apply(fill).array()

internal fun invalid(message: String): Nothing = throw QuipuException(Status.INVALID_ARGUMENT, message)

/** C would take a negative count for a huge one. */
internal fun <T : Number> T.asCount(name: String): T =
    if (toLong() >= 0) this else invalid("$name is $this, but must not be negative")

/** The JVM's own encoder would put a question mark in place of a lone surrogate. */
internal fun String.utf8(): ByteArray = try {
    encodeToByteArray(throwOnInvalidSequence = true)
} catch (_: CharacterCodingException) {
    invalid("the text has a lone surrogate, which UTF-8 cannot hold")
}

internal fun File.utf8(): ByteArray = path.utf8()

/**
 * A struct that the library filled. There is one for each token, so a value is found only when it is asked for, and
 * with little code for the JVM to interpret and compile.
 */
internal class Record(private val bytes: ByteArray) {
    // The library runs only on little-endian processors.
    private fun intAt(at: Int): Int = (bytes[at].toInt() and 0xff) or (bytes[at + 1].toInt() and 0xff shl 8) or
        (bytes[at + 2].toInt() and 0xff shl 16) or (bytes[at + 3].toInt() shl 24)

    private inline fun <T> read(name: String, value: (start: Int, size: Int) -> T): T {
        val entry = find(name)
        return value(entry + WORD + padded(name.length), intAt(entry + Int.SIZE_BYTES))
    }

    private fun find(name: String): Int {
        var at = 0
        while (at < bytes.size) {
            val nameSize = intAt(at)
            if (nameSize == name.length && isNamed(at + WORD, name)) return at
            at += WORD + padded(nameSize) + padded(intAt(at + Int.SIZE_BYTES))
        }
        error("the glue gave no $name")
    }

    private fun isNamed(start: Int, name: String): Boolean {
        for (index in name.indices) if (bytes[start + index].toInt() != name[index].code) return false
        return true
    }

    fun buffer(name: String): ByteBuffer =
        read(name) { start, size -> ByteBuffer.wrap(bytes, start, size).order(ByteOrder.nativeOrder()) }

    fun long(name: String): Long = buffer(name).getLong()
    fun int(name: String): Int = read(name) { start, _ -> intAt(start) }
    fun flag(name: String): Boolean = long(name) != 0L
    fun real(name: String): Double = buffer(name).getDouble()
    fun duration(name: String): Duration = real(name).seconds
    fun text(name: String): String = read(name) { start, size -> String(bytes, start, size, Charsets.UTF_8) }
    fun ints(name: String): IntArray = buffer(name).run { IntArray(remaining() / Int.SIZE_BYTES) { getInt() } }
    fun longs(name: String): LongArray = buffer(name).run { LongArray(remaining() / Long.SIZE_BYTES) { getLong() } }
    fun floats(name: String): FloatArray = buffer(name).asFloatBuffer().run { FloatArray(remaining()).also { get(it) } }
}

/** A struct for the library. A null is left out, and so keeps the library's default. */
internal class RecordWriter(private val acquired: MutableList<Handle>) {
    private val output = ByteArrayOutputStream()

    fun toByteArray(): ByteArray = output.toByteArray()

    fun bytes(name: String, value: ByteArray?) {
        if (value == null) return
        output.write(packed(WORD) { putInt(name.length).putInt(value.size) })
        for (part in listOf(name.encodeToByteArray(), value)) {
            output.write(part)
            repeat(padded(part.size) - part.size) { output.write(0) }
        }
    }

    /** Adds another record's values, which count only where nothing was written before. */
    fun defaults(record: ByteArray) = output.write(record)

    fun integer(name: String, value: Number?) = bytes(name, value?.let { packed(WORD) { putLong(it.toLong()) } })
    fun count(name: String, value: Number?) = integer(name, value?.asCount(name))
    fun flag(name: String, value: Boolean?) = integer(name, value?.let { if (it) 1 else 0 })
    fun real(name: String, value: Number?) = bytes(name, value?.let { packed(WORD) { putDouble(it.toDouble()) } })
    fun text(name: String, value: String?) = bytes(name, value?.utf8())
    fun handle(name: String, value: Handle?) = integer(name, value?.let(::pointer))

    fun ints(name: String, values: Collection<Int>) =
        bytes(name, packed(values.size * Int.SIZE_BYTES) { values.forEach { putInt(it) } })

    fun longs(name: String, values: Collection<Long>) =
        bytes(name, packed(values.size * Long.SIZE_BYTES) { values.forEach { putLong(it) } })

    fun floats(name: String, values: Collection<Float>) =
        bytes(name, packed(values.size * Float.SIZE_BYTES) { values.forEach { putFloat(it) } })

    fun record(name: String, write: RecordWriter.() -> Unit) =
        bytes(name, RecordWriter(acquired).apply(write).toByteArray())

    /** [write] adds one nameless value for its item. */
    fun <T> list(name: String, items: Collection<T>, write: RecordWriter.(T) -> Unit) =
        record(name) { items.forEach { write(it) } }

    fun texts(name: String, values: Collection<String>) = list(name, values) { text("", it) }

    fun pointer(handle: Handle): Long = handle.acquireOpen().also { acquired.add(handle) }
}

/** Makes a call with a record, and keeps the handles that it names from being freed meanwhile. */
internal inline fun <T> withRecord(write: RecordWriter.() -> Unit, call: (ByteArray) -> T): T {
    val acquired = ArrayList<Handle>()
    try {
        return call(RecordWriter(acquired).apply(write).toByteArray())
    } finally {
        acquired.forEach(Handle::release)
    }
}

internal fun <T> Handle.useWith(write: RecordWriter.() -> Unit, call: (Long, ByteArray) -> T): T =
    use { pointer -> withRecord(write) { call(pointer, it) } }
