"""Turns texts into vectors."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _abi as abi
from ._convert import (
    check_names,
    defaults,
    fill,
    filled,
    indexes_in,
    lists_from,
    read,
    text_in,
    texts_in,
    tokens_from,
)
from ._gpu import placement_from
from ._handle import Handle, call, of_kind
from ._model import Adapters, Model, adapters_in, with_progress
from ._options import EmbedderOptions, EmbedOptions, GpuOptions, embedder_struct, gpu_struct
from ._records import EmbedderInfo, Placement

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, kw_only=True)
class Embedding:
    vector: array[float]
    token_count: int


@dataclass(frozen=True, kw_only=True)
class Passage:
    """Its `text` is `whole[start:end]`."""

    text: str
    start: int
    end: int


def _embed_struct(options: EmbedOptions) -> ctypes.Structure:
    check_names(options, EmbedOptions)
    struct = defaults(abi.quipu_embed_options)
    if options.get("custom_prefix") is not None:
        struct.prefix = abi.PREFIX_CUSTOM
    return fill(struct, options)


def _character_offsets(data: bytes, byte_offsets: Iterable[int]) -> dict[int, int]:
    offsets, previous = {0: 0}, 0
    for offset in sorted(byte_offsets):
        offsets[offset] = offsets[previous] + len(data[previous:offset].decode())
        previous = offset
    return offsets


class Embedder(Handle):
    """The memory and threads for embedding. A second thread's call raises BusyError."""

    _kind = "embedder"

    def __init__(self, model: Model, **options: Unpack[EmbedderOptions]) -> None:
        self._open("quipu_embedder_create", of_kind(model, "model"), embedder_struct(options))

    @property
    def info(self) -> EmbedderInfo:
        lender = self._live()
        info = filled(abi.quipu_embedder_info, "quipu_embedder_get_info", lender)
        return read(EmbedderInfo, info)

    def _embed(
        self,
        function: str,
        texts: object,
        lengths: object,
        count: int,
        progress: Callable[[float], object] | None,
        options: EmbedOptions,
    ) -> list[Embedding]:
        struct, whole_width = _embed_struct(options), self.info.vector_len
        width = min(struct.dimensions or whole_width, whole_width)
        floats, token_counts = array("f", [0]) * (count * width), (ctypes.c_size_t * count)()
        buffer = (ctypes.c_float * len(floats)).from_buffer(floats)

        def compute(callback: object) -> None:
            struct.progress = callback
            call(function, self, texts, lengths, count, struct, buffer, len(floats), token_counts)

        with_progress(compute, progress)
        return [
            Embedding(vector=floats[index * width : (index + 1) * width], token_count=token_count)
            for index, token_count in enumerate(token_counts)
        ]

    def embed(
        self,
        texts: Iterable[str],
        *,
        progress: Callable[[float], object] | None = None,
        **options: Unpack[EmbedOptions],
    ) -> list[Embedding]:
        """By default each vector has length 1, so the dot product of two is their cosine.

        `progress` is as for loading a model. Ctrl-C stops the call too.
        """
        return self._embed("quipu_embed", *texts_in(texts), progress, options)

    def embed_tokens(
        self,
        texts: Iterable[Iterable[int]],
        *,
        progress: Callable[[float], object] | None = None,
        **options: Unpack[EmbedOptions],
    ) -> list[Embedding]:
        """For texts that `tokenize` has made into tokens. Nothing is added to them."""
        lists = [indexes_in(tokens)[0] for tokens in texts]
        pointers = (ctypes.POINTER(ctypes.c_uint32) * len(lists))(*lists)
        lengths = (ctypes.c_size_t * len(lists))(*map(len, lists))
        return self._embed("quipu_embed_tokens", pointers, lengths, len(lists), progress, options)

    def tokenize(self, text: str, **options: Unpack[EmbedOptions]) -> list[int]:
        """The tokens that `embed` would compute."""
        arguments = (*text_in(text), _embed_struct(options))
        return tokens_from(self.info.token_limit, "quipu_embedder_tokenize", self, *arguments)

    def split(
        self,
        text: str,
        *,
        max_tokens: int | None = None,
        overlap_tokens: int = 0,
        **options: Unpack[EmbedOptions],
    ) -> list[Passage]:
        """Cuts a text into passages that `embed` accepts with these options."""
        limits = {"max_tokens": max_tokens, "overlap_tokens": overlap_tokens}
        data, length = text_in(text)
        starts, ends = lists_from(
            [ctypes.c_size_t] * 2,
            length // 64 + 1,
            "quipu_embedder_split",
            self,
            data,
            length,
            fill(defaults(abi.quipu_split_options), limits),
            _embed_struct(options),
        )
        offsets = _character_offsets(data, starts + ends)
        spans = [(offsets[start], offsets[end]) for start, end in zip(starts, ends, strict=True)]
        return [Passage(text=text[start:end], start=start, end=end) for start, end in spans]

    def set_adapters(self, adapters: Adapters) -> None:
        """Replaces the adapters with a list of them, or a mapping from each to its scale."""
        call("quipu_embedder_set_adapters", self, *adapters_in(adapters))

    def placement(self) -> Placement:
        return placement_from("quipu_embedder_get_placement", self)

    def set_gpu(self, gpu: GpuOptions) -> None:
        call("quipu_embedder_set_gpu", self, gpu_struct(gpu))

    def release_gpu(self) -> None:
        call("quipu_embedder_set_gpu", self, None)
