"""The cache and the threads that a model generates with."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from array import array
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal

from . import _abi as abi
from ._convert import (
    CHARS,
    StrPath,
    bytes_from,
    bytes_in,
    check_names,
    constant,
    defaults,
    fill,
    filled,
    indexes_in,
    number_from,
    path_in,
    read,
    texts_in,
)
from ._errors import ClosedError
from ._gpu import placement_from
from ._handle import Handle, call, create, interruptible, of_kind, whole
from ._model import Adapters, Model, adapters_in
from ._options import ContextOptions, GpuOptions, RequestOptions, context_struct, gpu_struct
from ._records import ContextInfo, Placement, Stats
from ._reply import Reply
from ._sampling import Sampler

if TYPE_CHECKING:
    from typing_extensions import Unpack

_TOKENS = ctypes.POINTER(ctypes.c_uint32)


class Context(Handle):
    """Make one for a model and keep it: any number of conversations share its cache and threads.

    The token level, from `decode` on, acts on the selected sequence. While a reply runs, those of
    its calls that compute raise BusyError.
    """

    _kind = "context"

    def __init__(self, model: Model, **options: Unpack[ContextOptions]) -> None:
        # Lent logits and tokens last only until the next change, so changes and copies take turns.
        self._lock = threading.Lock()
        self._open("quipu_context_create", of_kind(model, "model"), context_struct(options))

    def close(self) -> None:
        """Frees it. Its conversations and replies go on, even if it was paused."""
        with contextlib.suppress(ClosedError):
            self.resume()
        super().close()

    @property
    def info(self) -> ContextInfo:
        lender = self._live()
        return read(ContextInfo, filled(abi.quipu_context_info, "quipu_context_get_info", lender))

    def stats(self) -> Stats:
        return read(Stats, filled(abi.quipu_stats, "quipu_context_get_stats", self))

    def submit(
        self,
        prompt: Iterable[int],
        *,
        sampler: Sampler | None = None,
        **options: Unpack[RequestOptions],
    ) -> Reply:
        """Starts continuing a prompt, with no template. The reply takes a copy of the sampler."""
        check_names(options, RequestOptions)
        struct = defaults(abi.quipu_request_options)
        if stop := options.pop("stop", None):
            stop = [stop] if isinstance(stop, str) else stop
            struct.stop, struct.stop_lens, struct.stop_count = texts_in(stop)
        if checkpoints := options.pop("checkpoints", None):
            lengths, count = indexes_in(checkpoints, "a checkpoint")
            struct.checkpoints, struct.checkpoint_count = (ctypes.c_size_t * count)(*lengths), count
        fill(struct, {**options, "sampler": sampler})
        return Reply(create("reply", "quipu_submit", self, *indexes_in(prompt), struct))

    def cancel(self) -> None:
        """Ends every reply and any decode. Any thread may call this and the other controls."""
        call("quipu_context_cancel", self)

    def pause(self) -> None:
        """Stops all computing, even in the middle of a prompt, until `resume`."""
        call("quipu_context_pause", self)

    def resume(self) -> None:
        call("quipu_context_resume", self)

    def trim(self, level: Literal["scratch", "idle", "all"]) -> None:
        """Gives memory back. What is still needed is computed again."""
        call("quipu_context_trim", self, constant("TRIM_", level, "level"))

    def set_rate_cap(self, tokens_per_second: float | None) -> None:
        call("quipu_context_set_rate_cap", self, tokens_per_second or 0.0)

    def set_threads(self, threads: int | None, batch_threads: int | None = None) -> None:
        """None goes back to the count at creation."""
        call("quipu_context_set_threads", self, threads or 0, batch_threads or 0)

    def placement(self) -> Placement:
        """Where the layers are now, and why."""
        return placement_from("quipu_context_get_placement", self)

    def set_gpu(self, gpu: GpuOptions) -> None:
        """Places the layers anew, between replies."""
        call("quipu_context_set_gpu", self, gpu_struct(gpu))

    def release_gpu(self) -> None:
        """Moves everything to the CPU, even in the middle of a reply."""
        call("quipu_context_release_gpu", self)

    def _change(self, function: str, *arguments: object) -> None:
        with self._lock:
            call(function, self, *arguments)

    def _compute(self, function: str, *arguments: object) -> None:
        pointer = self._live()
        interruptible(
            lambda: self._change(function, *arguments),
            lambda: call("quipu_context_cancel", pointer),
        )

    def warm_up(self) -> None:
        """Brings the weights in from the disk."""
        self._compute("quipu_context_warm_up")

    def set_adapters(self, adapters: Adapters) -> None:
        """Replaces the adapters with a list of them, or a mapping from each to its scale."""
        self._change("quipu_context_set_adapters", *adapters_in(adapters))

    def decode(self, tokens: Iterable[int], *, logits_rows: int = 1) -> None:
        """Appends tokens, and computes the logits after each of the last `logits_rows`."""
        options = fill(defaults(abi.quipu_decode_options), {"logits_rows": logits_rows})
        items, count = indexes_in(tokens)
        # One token is too quick to be worth a thread.
        (self._compute if count > 1 else self._change)("quipu_decode", items, count, options)

    def decode_many(self, tokens: Mapping[int, Iterable[int]]) -> None:
        """Appends tokens to each of several sequences, which are computed together."""
        count, lists = len(tokens), [indexes_in(each)[0] for each in tokens.values()]
        sequences = [whole(ctypes.c_uint64, sequence, "a sequence") for sequence in tokens]
        self._compute(
            "quipu_decode_many",
            (ctypes.c_uint64 * count)(*sequences),
            (_TOKENS * count)(*lists),
            (ctypes.c_size_t * count)(*map(len, lists)),
            count,
            None,
        )

    def logits(self) -> array[float]:
        """A copy of the last decode's logits: rows of `vocab_size`, one after another."""
        lender, floats, count = self._live(), ctypes.POINTER(ctypes.c_float)(), ctypes.c_size_t()
        with self._lock:
            call("quipu_context_get_logits", lender, ctypes.byref(floats), count)
            return array("f", ctypes.cast(floats, CHARS)[: 4 * count.value])

    def tokens(self) -> list[int]:
        lender, tokens, count = self._live(), _TOKENS(), ctypes.c_size_t()
        with self._lock:
            call("quipu_context_get_tokens", lender, ctypes.byref(tokens), count)
            return list(tokens[: count.value])

    def truncate(self, token_count: int) -> None:
        self._change("quipu_context_truncate", token_count)

    def clear(self) -> None:
        self._change("quipu_context_clear")

    def shift(self, *, keep: int, drop: int) -> int:
        """Drops at least `drop` tokens after the first `keep`, and tells how many went."""
        dropped = ctypes.c_size_t()
        self._change("quipu_context_shift", keep, drop, dropped)
        return dropped.value

    def new_sequence(self) -> int:
        """Adds an empty sequence, and does not select it."""
        with self._lock:
            return number_from(ctypes.c_uint64, "quipu_context_new_sequence", self)

    def fork(self) -> int:
        """Adds a copy of the selected sequence, and does not select it."""
        with self._lock:
            return number_from(ctypes.c_uint64, "quipu_context_fork", self)

    @property
    def selected(self) -> int:
        return number_from(ctypes.c_uint64, "quipu_context_get_selected", self)

    def select(self, sequence: int) -> None:
        self._change("quipu_context_select", sequence)

    def remove_sequence(self, sequence: int) -> None:
        self._change("quipu_context_remove_sequence", sequence)

    def save(self, path: StrPath) -> None:
        """Writes the selected sequence and its cache."""
        self._compute("quipu_context_save", *path_in(path))

    def save_bytes(self) -> bytes:
        with self._lock:
            return bytes_from("quipu_context_save_memory", self)

    def restore(self, path: StrPath) -> None:
        self._compute("quipu_context_restore", *path_in(path))

    def restore_bytes(self, state: bytes) -> None:
        self._compute("quipu_context_restore_memory", *bytes_in(state))
