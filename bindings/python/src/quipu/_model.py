"""Models and adapters."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import IO, TYPE_CHECKING, Any

from . import _abi as abi
from ._convert import (
    StrPath,
    bytes_from,
    defaults,
    fill,
    filled,
    floats_in,
    identity_from,
    json_in,
    path_in,
    read,
    text_in,
    text_of,
    tokens_from,
)
from ._detokenizer import Detokenizer
from ._errors import InvalidArgumentError
from ._gpu import placement_from
from ._handle import Handle, call, interruptible, of_kind, whole
from ._library import lib
from ._options import ContextOptions, EmbedderOptions, context_struct, embedder_struct
from ._records import MemoryPlan, ModelInfo, Placement

if TYPE_CHECKING:
    from typing_extensions import Unpack

_VALUE_FIELDS = {
    abi.VALUE_UINT: "uint_value",
    abi.VALUE_INT: "int_value",
    abi.VALUE_FLOAT: "float_value",
}


@dataclass(frozen=True)
class FilePart:
    """A GGUF file within an open file, which may be closed once the load has returned."""

    file: int | IO[bytes]
    _: KW_ONLY
    offset: int = 0
    length: int | None = None
    """None is the rest of the file."""

    def _struct(self) -> ctypes.Structure:
        if self.length == 0:
            raise InvalidArgumentError("a FilePart's length is 0")
        descriptor = self.file if isinstance(self.file, int) else self.file.fileno()
        if sys.platform == "win32":
            import msvcrt

            descriptor = msvcrt.get_osfhandle(descriptor)
        fields = {"descriptor": descriptor, "offset": self.offset, "len": self.length}
        return fill(defaults(abi.quipu_file_part), fields)


Source = StrPath | FilePart | Sequence[FilePart]


def _source_in(source: Source) -> tuple[str, Any, int]:
    """Gives the ending of the loading function's name, and its two arguments."""
    if isinstance(source, (str, bytes, os.PathLike)):
        return "load", *path_in(source)
    parts = [source] if isinstance(source, FilePart) else source
    if not isinstance(parts, Sequence) or not all(isinstance(part, FilePart) for part in parts):
        raise TypeError("expected a path, a FilePart or a list of FilePart")
    structs: list[Any] = [part._struct() for part in parts]
    return "load_descriptors", (abi.quipu_file_part * len(structs))(*structs), len(structs)


def with_progress(work: Callable[[Any], None], progress: Callable[[float], object] | None) -> None:
    """Gives `work` a callback that stops it at Ctrl-C, or when `progress` raises."""
    failures: list[BaseException] = []

    def report(_: object, fraction: float) -> bool:
        try:
            if progress and not failures:
                progress(fraction)
        except BaseException as error:
            failures.append(error)
        return not failures

    try:
        interruptible(
            lambda: work(abi.quipu_progress_callback(report)),
            lambda: failures.append(KeyboardInterrupt()),
        )
    except Exception:
        if not failures:
            raise
    if failures:
        raise failures[0]


class Model(Handle):
    """Weights, a vocabulary and metadata. It never changes, and threads may share it."""

    _kind = "model"

    def __init__(
        self,
        source: Source,
        *,
        mmap: bool = True,
        mlock: bool = False,
        vocab_only: bool = False,
        header_only: bool = False,
        pre_tokenizer: str | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> None:
        """Loads a path or open files. With `header_only`, the start of the file is enough to plan.

        `progress` hears a fraction on another thread, and stops the load by raising.
        """
        ending, *arguments = _source_in(source)
        options = defaults(abi.quipu_model_options)
        fill(options, {"no_mmap": not mmap, "mlock": mlock, "pre_tokenizer": pre_tokenizer})
        fill(options, {"vocab_only": vocab_only, "header_only": header_only})

        def load(callback: object) -> None:
            options.progress = callback
            self._open(f"quipu_model_{ending}", *arguments, options)

        with_progress(load, progress)

    @property
    def info(self) -> ModelInfo:
        lender = self._live()
        info = filled(abi.quipu_model_info, "quipu_model_get_info", lender)
        bos, eos = (None if t == abi.TOKEN_NONE else t for t in (info.bos_token, info.eos_token))
        return read(ModelInfo, info, bos_token=bos, eos_token=eos)

    def identity(self) -> bytes:
        """A hash that stands for the contents, whatever the path."""
        return identity_from("quipu_model_get_identity", self)

    def metadata(self) -> dict[str, int | float | bool | str]:
        """Every entry but the arrays, which `metadata_array` reads."""
        lender = self._live()
        info = filled(abi.quipu_model_info, "quipu_model_get_info", lender)
        entries = (
            filled(abi.quipu_metadata_value, "quipu_model_get_metadata_at", lender, index)
            for index in range(info.metadata_count)
        )
        pairs = ((text_of(entry, "key"), _scalar(entry)) for entry in entries)
        return {key: value for key, value in pairs if value is not None}

    def metadata_array(self, key: str) -> list[Any]:
        """An element that is itself an array is None."""
        arguments = (self._live(), *text_in(key))
        entry = filled(abi.quipu_metadata_value, "quipu_model_get_metadata", *arguments)
        if entry.value_type != abi.VALUE_ARRAY:
            raise InvalidArgumentError(f"{key} is not an array")
        function = "quipu_model_get_metadata_element"
        return [
            _scalar(filled(abi.quipu_metadata_value, function, *arguments, index))
            for index in range(entry.array_len)
        ]

    def warm_up(self, *, progress: Callable[[float], object] | None = None) -> None:
        """Brings the weights in from the disk."""
        with_progress(lambda report: call("quipu_model_warm_up", self, report, None), progress)

    def tokenize(
        self, text: str, *, add_special: bool = True, parse_special: bool = False
    ) -> list[int]:
        """`parse_special` reads text such as "<|im_end|>" as that token: not for users' text."""
        options = defaults(abi.quipu_tokenize_options)
        options.add_special, options.parse_special = bool(add_special), bool(parse_special)
        data, length = text_in(text)
        return tokens_from(length + 8, "quipu_tokenize", self, data, length, options)

    def detokenize(self, tokens: Iterable[int], *, show_special: bool = False) -> str:
        """The text of a whole list of tokens. For a stream, use a Detokenizer."""
        with Detokenizer(self, show_special=show_special, whole_text=True) as detokenizer:
            return detokenizer.push(tokens) + detokenizer.finish()

    def token_bytes(self, token: int) -> bytes:
        """What one token stands for, which may be part of a character."""
        lender, start, length = self._live(), ctypes.POINTER(ctypes.c_uint8)(), ctypes.c_size_t()
        index = whole(ctypes.c_uint32, token, "a token")
        call("quipu_token_get_bytes", lender, index, ctypes.byref(start), ctypes.byref(length))
        return ctypes.string_at(start, length.value)

    def ends_generation(self, token: int) -> bool:
        is_token = 0 <= token < abi.TOKEN_NONE
        return is_token and bool(lib.quipu_token_ends_generation(self._live(), token))

    def render_template(
        self, variables: Mapping[str, Any], *, chat_template: str | None = None
    ) -> str:
        """The chat template's text for "messages" and other variables. It is for reading."""
        template = (None, 0) if chat_template is None else text_in(chat_template)
        return bytes_from("quipu_render_template", self, *template, *json_in(variables)).decode()

    def _plan(
        self, function: str, options: ctypes.Structure, adapters: Iterable[Adapter]
    ) -> MemoryPlan:
        handles, _, count = adapters_in(adapters)
        plan = filled(abi.quipu_memory_plan, function, self, options, handles, count)
        return read(MemoryPlan, plan)

    def plan_context(
        self, *, adapters: Iterable[Adapter] = (), **options: Unpack[ContextOptions]
    ) -> MemoryPlan:
        """The memory that a context with these options would take."""
        return self._plan("quipu_plan_context", context_struct(options), adapters)

    def plan_largest_context(
        self, *, adapters: Iterable[Adapter] = (), **options: Unpack[ContextOptions]
    ) -> MemoryPlan:
        """The longest context within `memory_budget`, or else within the available memory."""
        return self._plan("quipu_plan_largest_context", context_struct(options), adapters)

    def plan_embedder(
        self, *, adapters: Iterable[Adapter] = (), **options: Unpack[EmbedderOptions]
    ) -> MemoryPlan:
        return self._plan("quipu_plan_embedder", embedder_struct(options), adapters)

    def plan_placement(self, **options: Unpack[ContextOptions]) -> Placement:
        """Where a context with these options would have its layers."""
        return placement_from("quipu_plan_placement", self, context_struct(options))

    def plan_embedder_placement(self, **options: Unpack[EmbedderOptions]) -> Placement:
        return placement_from("quipu_plan_embedder_placement", self, embedder_struct(options))


def _scalar(entry: ctypes.Structure) -> int | float | bool | str | None:
    if entry.value_type == abi.VALUE_TEXT:
        return text_of(entry, "text")
    if entry.value_type == abi.VALUE_BOOL:
        return bool(entry.bool_value)
    field = _VALUE_FIELDS.get(entry.value_type)
    return getattr(entry, field) if field else None


class Adapter(Handle):
    """A LoRA adapter, which any of one model's contexts and embedders may apply."""

    _kind = "adapter"

    def __init__(self, model: Model, source: Source) -> None:
        ending, *arguments = _source_in(source)
        self._open(f"quipu_adapter_{ending}", of_kind(model, "model"), *arguments, None)

    def identity(self) -> bytes:
        return identity_from("quipu_adapter_get_identity", self)


Adapters = Iterable[Adapter] | Mapping[Adapter, float]


def adapters_in(adapters: Adapters) -> tuple[Any, Any, int]:
    """Gives the handles, their scales and their number."""
    pointers = [of_kind(adapter, "adapter")._live() for adapter in adapters]
    handles = (ctypes.c_void_p * len(pointers))(*(pointer.value for pointer in pointers))
    vars(handles)["_kept"] = pointers
    scales = floats_in(adapters.values())[0] if isinstance(adapters, Mapping) else None
    return handles, scales, len(pointers)
