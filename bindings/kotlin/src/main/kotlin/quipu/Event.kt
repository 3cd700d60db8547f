package quipu

import kotlin.time.Duration

/** One step of a [Reply]. It is not sealed, since later versions may add kinds. */
public abstract class Event private constructor() {
    /** [done] of the prompt's [total] tokens are computed, of which [reused] were in the cache. */
    public class Progress internal constructor(record: Record) : Event() {
        public val total: Int = record.int("prompt_total")
        public val done: Int = record.int("prompt_done")
        public val reused: Int = record.int("prompt_reused")
    }

    /** More of the reply, in whole characters. There may be none. */
    public class Text internal constructor(record: Record) : Event() {
        public val text: String = record.text("text")
        public val tokens: List<Token> by lazy { readTokens(record) }
    }

    /** More of the model's reasoning, which is not part of the reply's text. */
    public class Reasoning internal constructor(record: Record) : Event() {
        public val text: String = record.text("text")
        public val tokens: List<Token> by lazy { readTokens(record) }
    }

    /** A whole call of one of your tools. Answer it with [Conversation.addToolResult]. */
    public class ToolCall internal constructor(record: Record) : Event() {
        public val id: String = record.text("call_id")
        public val name: String = record.text("tool_name")

        /** A JSON object. */
        public val arguments: String = record.text("arguments")
    }

    /** The last event. */
    public class Done internal constructor(record: Record) : Event() {
        public val summary: Summary = Summary(record)
    }
}

internal fun readEvent(record: Record): Event = when (record.int("kind")) {
    Header.EVENT_PROGRESS -> Event.Progress(record)
    Header.EVENT_TEXT -> Event.Text(record)
    Header.EVENT_REASONING -> Event.Reasoning(record)
    Header.EVENT_TOOL_CALL -> Event.ToolCall(record)
    Header.EVENT_DONE -> Event.Done(record)
    else -> error("the glue gave an event of an unknown kind")
}

/** A token of a reply. It has a [logProbability], and the [likeliest] tokens in its place, if the request asked. */
public class Token internal constructor(
    public val id: Int,
    public val logProbability: Float?,
    public val likeliest: List<Token> = emptyList(),
)

private fun readTokens(record: Record): List<Token> {
    val ids = record.ints("tokens")
    val values = record.floats("log_probabilities")
    if (values.isEmpty()) return ids.map { Token(it, null) }
    val topValues = record.floats("top_log_probabilities")
    val top = record.ints("top_tokens").mapIndexed { index, id -> Token(id, topValues[index]) }
    val width = top.size / ids.size
    return ids.mapIndexed { index, id ->
        Token(id, values[index], top.subList(index * width, (index + 1) * width).filter { it.id != Header.TOKEN_NONE })
    }
}

/** How a reply went. */
public class Summary internal constructor(record: Record) {
    public val finish: Finish = Finish.entries.find { it.code == record.int("finish") } ?: Finish.UNKNOWN

    /** The reply ended before it met its constraint, or inside a tool call. */
    public val isCutOff: Boolean = record.flag("cut_off")

    /** The seed that gives this reply again. */
    public val seed: Long = record.long("seed")
    public val queueTime: Duration = record.duration("queue_seconds")
    public val promptTime: Duration = record.duration("prompt_seconds")
    public val generationTime: Duration = record.duration("generation_seconds")
    public val promptTokens: Int = record.int("prompt_tokens")

    /** How many of the prompt's tokens were in the cache. */
    public val reusedTokens: Int = record.int("reused_tokens")

    /** With any reasoning, and the token that ended the reply. */
    public val generatedTokens: Int = record.int("generated_tokens")
    public val reasoningTokens: Int = record.int("reasoning_tokens")
    public val draftedTokens: Int = record.int("drafted_tokens")
    public val acceptedTokens: Int = record.int("accepted_tokens")

    /** The tokens that shifting dropped, and the old messages that were left out of the prompt. */
    public val droppedTokens: Int = record.int("dropped_tokens")
    public val droppedMessages: Int = record.int("dropped_messages")
    public val isFromAnswerCache: Boolean = record.flag("from_answer_cache")
    public val answerKey: String? = record.text("answer_key").ifEmpty { null }

    /** Why the answer cache could not be used, which never stops a reply. */
    public val answerCacheError: QuipuException? = record.int("answer_cache_status").takeIf { it != 0 }?.let {
        QuipuException(Status.of(it), record.text("answer_cache_error"))
    }
}
