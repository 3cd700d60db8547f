package quipu

/**
 * The methods of libquipu_jni. A `Long` is a handle, unless its name says otherwise, and a
 * `ByteArray` is UTF-8 or a [Record]. Each throws the library's error as a [QuipuException].
 */
internal object Native {
    init {
        loadLibraries()
    }

    // The glue calls these three.
    @JvmStatic fun fail(status: Int, message: ByteArray): Unit =
        throw QuipuException(Status.of(status), message.decodeToString())
    @JvmStatic fun log(level: Int, message: ByteArray): Unit = Quipu.log(level, message.decodeToString())
    @JvmStatic fun report(listener: ProgressListener, fraction: Float): Boolean = listener.onProgress(fraction)

    @JvmStatic external fun abiVersion(): Int
    @JvmStatic external fun version(): ByteArray
    @JvmStatic external fun availableMemory(): Long
    @JvmStatic external fun setLogLevel(level: Int)
    @JvmStatic external fun descriptorNumber(descriptor: java.io.FileDescriptor): Long
    @JvmStatic external fun teamCreate(options: ByteArray): Long
    @JvmStatic external fun teamSize(team: Long): Int
    @JvmStatic external fun teamSetThreadLimit(team: Long, threads: Int)
    @JvmStatic external fun teamFree(team: Long)

    @JvmStatic external fun modelLoad(source: ByteArray, options: ByteArray, listener: ProgressListener?): Long
    @JvmStatic external fun modelWarmUp(model: Long, listener: ProgressListener?)
    @JvmStatic external fun modelInfo(model: Long): ByteArray
    @JvmStatic external fun modelMetadata(model: Long, key: ByteArray?, index: Int): ByteArray
    @JvmStatic external fun modelIdentity(model: Long): ByteArray
    @JvmStatic external fun modelSampling(model: Long): ByteArray
    @JvmStatic external fun tokenize(model: Long, text: ByteArray, options: ByteArray): IntArray
    @JvmStatic external fun tokenBytes(model: Long, token: Int): ByteArray
    @JvmStatic external fun tokenEndsGeneration(model: Long, token: Int): Boolean
    @JvmStatic external fun renderTemplate(model: Long, template: ByteArray?, variables: ByteArray): ByteArray
    @JvmStatic external fun modelFree(model: Long)
    @JvmStatic external fun adapterLoad(model: Long, source: ByteArray): Long
    @JvmStatic external fun adapterIdentity(adapter: Long): ByteArray
    @JvmStatic external fun adapterFree(adapter: Long)

    @JvmStatic external fun contextCreate(model: Long, options: ByteArray): Long
    @JvmStatic external fun contextInfo(context: Long): ByteArray
    @JvmStatic external fun contextStats(context: Long): ByteArray
    @JvmStatic external fun contextCancel(context: Long)
    @JvmStatic external fun contextPause(context: Long)
    @JvmStatic external fun contextResume(context: Long)
    @JvmStatic external fun contextWarmUp(context: Long)
    @JvmStatic external fun contextSetRateCap(context: Long, tokensPerSecond: Float)
    @JvmStatic external fun contextTrim(context: Long, level: Int)
    @JvmStatic external fun contextSetThreads(context: Long, threads: Int, batchThreads: Int)
    @JvmStatic external fun contextSetAdapters(context: Long, adapters: ByteArray)
    @JvmStatic external fun contextFree(context: Long)

    @JvmStatic external fun decode(context: Long, tokens: IntArray, logitsRows: Int)
    @JvmStatic external fun decodeMany(context: Long, batch: ByteArray)
    @JvmStatic external fun contextLogits(context: Long): FloatArray
    @JvmStatic external fun contextTokens(context: Long): IntArray
    @JvmStatic external fun contextShift(context: Long, keep: Int, drop: Int): Int
    @JvmStatic external fun contextTokenCount(context: Long): Long
    @JvmStatic external fun contextTruncate(context: Long, count: Int)
    @JvmStatic external fun contextClear(context: Long)
    @JvmStatic external fun contextNewSequence(context: Long): Long
    @JvmStatic external fun contextFork(context: Long): Long
    @JvmStatic external fun contextSelected(context: Long): Long
    @JvmStatic external fun contextSelect(context: Long, sequence: Long)
    @JvmStatic external fun contextRemoveSequence(context: Long, sequence: Long)
    @JvmStatic external fun contextSave(context: Long, path: ByteArray)
    @JvmStatic external fun contextSaveMemory(context: Long): ByteArray
    @JvmStatic external fun contextRestore(context: Long, path: ByteArray)
    @JvmStatic external fun contextRestoreMemory(context: Long, state: ByteArray)

    @JvmStatic external fun constraintCreate(model: Long, kind: Int, text: ByteArray?): Long
    @JvmStatic external fun constraintCreateChoices(model: Long, choices: ByteArray): Long
    @JvmStatic external fun constraintFree(constraint: Long)
    @JvmStatic external fun samplerCreate(model: Long, options: ByteArray): Long
    @JvmStatic external fun sample(sampler: Long, context: Long): Int
    @JvmStatic external fun sampleLogits(sampler: Long, logits: FloatArray): Int
    @JvmStatic external fun samplerSetHistory(sampler: Long, tokens: IntArray)
    @JvmStatic external fun samplerConstrain(sampler: Long, constraint: Long)
    @JvmStatic external fun samplerInfo(sampler: Long): ByteArray
    @JvmStatic external fun samplerAccept(sampler: Long, token: Int)
    @JvmStatic external fun samplerReset(sampler: Long)
    @JvmStatic external fun samplerFree(sampler: Long)
    @JvmStatic external fun detokenizerCreate(model: Long, options: ByteArray): Long
    @JvmStatic external fun detokenize(detokenizer: Long, tokens: IntArray): ByteArray
    @JvmStatic external fun detokenizerFinish(detokenizer: Long): ByteArray
    @JvmStatic external fun detokenizerFree(detokenizer: Long)

    @JvmStatic external fun submit(context: Long, prompt: IntArray, options: ByteArray): Long
    @JvmStatic external fun replyNext(reply: Long, waits: Boolean): ByteArray?
    @JvmStatic external fun replyCancel(reply: Long)
    @JvmStatic external fun replyPause(reply: Long)
    @JvmStatic external fun replyResume(reply: Long)
    @JvmStatic external fun replyFree(reply: Long)

    @JvmStatic external fun conversationCreate(context: Long, options: ByteArray): Long
    @JvmStatic external fun conversationSetOptions(conversation: Long, options: ByteArray)
    @JvmStatic external fun conversationSend(conversation: Long, text: ByteArray): Long
    @JvmStatic external fun conversationSendJson(conversation: Long, request: ByteArray): Long
    @JvmStatic external fun conversationRespond(conversation: Long): Long
    @JvmStatic external fun conversationPrepare(conversation: Long): Long
    @JvmStatic external fun conversationEdit(conversation: Long, index: Int, text: ByteArray): Long
    @JvmStatic external fun conversationRegenerate(conversation: Long, seed: Long): Long
    @JvmStatic external fun conversationAddToolResult(conversation: Long, callId: ByteArray, result: ByteArray)
    @JvmStatic external fun conversationAddMessage(conversation: Long, message: ByteArray)
    @JvmStatic external fun conversationRestore(conversation: Long, from: ByteArray, isPath: Boolean): ByteArray
    @JvmStatic external fun conversationCancel(conversation: Long)
    @JvmStatic external fun conversationHistory(conversation: Long): ByteArray
    @JvmStatic external fun conversationSetHistory(conversation: Long, messages: ByteArray)
    @JvmStatic external fun conversationMessageCount(conversation: Long): Long
    @JvmStatic external fun conversationTruncate(conversation: Long, count: Int)
    @JvmStatic external fun conversationClear(conversation: Long)
    @JvmStatic external fun conversationSave(conversation: Long, path: ByteArray)
    @JvmStatic external fun conversationSaveMemory(conversation: Long): ByteArray
    @JvmStatic external fun conversationFree(conversation: Long)

    @JvmStatic external fun chatCreate(context: Long, options: ByteArray): Long
    @JvmStatic external fun chatComplete(chat: Long, request: ByteArray): Long
    @JvmStatic external fun chatCompleteAll(chat: Long, request: ByteArray): ByteArray
    @JvmStatic external fun chatTokenize(chat: Long, request: ByteArray): IntArray
    @JvmStatic external fun chatFree(chat: Long)
    @JvmStatic external fun answerCacheOpen(path: ByteArray, options: ByteArray): Long
    @JvmStatic external fun answerCacheUsage(cache: Long): ByteArray
    @JvmStatic external fun answerCacheList(cache: Long, offset: Int, limit: Int): ByteArray
    @JvmStatic external fun answerCacheDelete(cache: Long, key: ByteArray)
    @JvmStatic external fun answerCacheClear(cache: Long)
    @JvmStatic external fun answerCacheFree(cache: Long)

    @JvmStatic external fun embedderCreate(model: Long, options: ByteArray): Long
    @JvmStatic external fun embedderInfo(embedder: Long): ByteArray
    @JvmStatic external fun embed(embedder: Long, textsAndOptions: ByteArray, listener: ProgressListener?): ByteArray
    @JvmStatic external fun embedderSplit(embedder: Long, text: ByteArray, options: ByteArray): ByteArray
    @JvmStatic external fun embedderSetAdapters(embedder: Long, adapters: ByteArray)
    @JvmStatic external fun embedderFree(embedder: Long)

    @JvmStatic external fun planContext(model: Long, options: ByteArray, adapters: ByteArray): ByteArray
    @JvmStatic external fun planLargestContext(model: Long, options: ByteArray, adapters: ByteArray): ByteArray
    @JvmStatic external fun planEmbedder(model: Long, options: ByteArray, adapters: ByteArray): ByteArray
    @JvmStatic external fun planPlacement(model: Long, options: ByteArray): Long
    @JvmStatic external fun planEmbedderPlacement(model: Long, options: ByteArray): Long
    @JvmStatic external fun contextPlacement(context: Long): Long
    @JvmStatic external fun embedderPlacement(embedder: Long): Long
    @JvmStatic external fun contextSetGpu(context: Long, options: ByteArray)
    @JvmStatic external fun embedderSetGpu(embedder: Long, options: ByteArray?)
    @JvmStatic external fun contextReleaseGpu(context: Long)
    @JvmStatic external fun gpuListCreate(): Long
    @JvmStatic external fun gpuListCount(list: Long): Int
    @JvmStatic external fun gpuListGet(list: Long, index: Int): ByteArray
    @JvmStatic external fun gpuListFree(list: Long)
    @JvmStatic external fun placementInfo(placement: Long): ByteArray
    @JvmStatic external fun placementShare(placement: Long, index: Int): ByteArray
    @JvmStatic external fun placementFree(placement: Long)
}
