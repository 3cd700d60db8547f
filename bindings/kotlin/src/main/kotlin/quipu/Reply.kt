package quipu

import java.util.concurrent.atomic.AtomicBoolean
import kotlinx.coroutines.CancellationException
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.ExperimentalCoroutinesApi
import kotlinx.coroutines.NonCancellable
import kotlinx.coroutines.async
import kotlinx.coroutines.coroutineScope
import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.flow
import kotlinx.coroutines.flow.mapNotNull
import kotlinx.coroutines.withContext

// A paused reply holds a thread for as long as it waits. These do not count among the app's 64 for IO.
@OptIn(ExperimentalCoroutinesApi::class)
private val waiting = Dispatchers.IO.limitedParallelism(Int.MAX_VALUE)

/**
 * A reply that has started. Read it once, through [events], [text] or [await], from any dispatcher.
 *
 * However the reading ends, the reply has stopped and is closed by then, so the next message can follow at
 * once. Only a reply that you never read needs [close].
 */
public class Reply internal constructor(
    pointer: Long,
    // If the garbage collector took the conversation, that would cancel this reply.
    @Suppress("unused") private val conversation: Conversation? = null,
) : AutoCloseable {
    private val handle = Handle("reply", pointer, Native::replyFree)
    private val isRead = AtomicBoolean()

    /** Every event, up to [Event.Done]. A reply that fails throws a [QuipuException] in place of that one. */
    public val events: Flow<Event> = flow {
        check(!isRead.getAndSet(true)) { "a reply can be read only once" }
        val reply = handle.acquireOpen()
        try {
            do {
                val event = readEvent(Record(next(reply)))
                emit(event)
            } while (event !is Event.Done)
        } finally {
            close()
            // The last release waits for the library's thread.
            withContext(NonCancellable) { withContext(waiting) { handle.release() } }
        }
    }

    /** Only the pieces of text, none of them empty. */
    public val text: Flow<String> = events.mapNotNull { (it as? Event.Text)?.text?.ifEmpty { null } }

    /** Waits for the whole reply. */
    public suspend fun await(): Completion {
        val all = ArrayList<Event>()
        events.collect { if (it !is Event.Progress) all.add(it) }
        return Completion(all)
    }

    /** Ends the reply with [Finish.CANCELLED], after the events that it has already made. */
    public fun cancel(): Unit = handle.useIfOpen(Native::replyCancel)

    /** Stops computing this reply until [resume]. Like [cancel], they do nothing once it is over. */
    public fun pause(): Unit = handle.useIfOpen(Native::replyPause)

    public fun resume(): Unit = handle.useIfOpen(Native::replyResume)

    /** Cancels the reply and frees it. Any reader sees it end. With none, this waits for it to stop. */
    override fun close() {
        cancel()
        handle.close()
    }

    private suspend fun next(reply: Long): ByteArray {
        while (true) {
            (Native.replyNext(reply, waits = false) ?: waitForEvent(reply))?.let { return it }
        }
    }

    private suspend fun waitForEvent(reply: Long): ByteArray? = coroutineScope {
        val pull = async(waiting) { Native.replyNext(reply, waits = true) }
        try {
            pull.await()
        } catch (cancellation: CancellationException) {
            // The scope waits for the pull, which nothing else can wake.
            this@Reply.cancel()
            throw cancellation
        }
    }
}

/** A whole reply. */
public class Completion internal constructor(events: List<Event>) {
    public val text: String = events.filterIsInstance<Event.Text>().joinToString("") { it.text }
    public val reasoning: String = events.filterIsInstance<Event.Reasoning>().joinToString("") { it.text }
    public val toolCalls: List<Event.ToolCall> = events.filterIsInstance<Event.ToolCall>()
    public val summary: Summary = (events.last() as Event.Done).summary
}
