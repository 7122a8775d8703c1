"""Turns text into unit vectors with a local ONNX model, and compares them. No text leaves this process.

A text's vector does not depend on what it was embedded with. The `semantic` extra is imported on first use.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from substrate.errors import Invalid

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256

_MAX_CHARACTERS = 16 * MAX_TOKENS  # spares tokenizing what would be cut off anyway
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_loading = threading.Lock()


def embed(model: str, texts: list[str]) -> list[list[float]]:
    """One unit vector a text. `model` is a folder or a name on Hugging Face. Blocks, so call it in a thread."""
    with _loading, _extra():
        encoder = _load(model)
    # One at a time: a quantised model scales by what is in the batch, and on a CPU padding costs what batching saves.
    return [encoder.vector(text) for text in texts]


def similarities(query: list[float], vectors: list[bytes]) -> list[float]:
    """The cosine of `query` with each unit vector, given as little-endian float32."""
    with _extra():
        import numpy

    if any(len(vector) != 4 * len(query) for vector in vectors):
        raise Invalid("The saved embeddings do not fit the model. Run `substrate embed --rebuild`.")
    matrix = numpy.frombuffer(b"".join(vectors), dtype="<f4").reshape(len(vectors), len(query))
    scores: list[float] = (matrix @ numpy.asarray(query, dtype=numpy.float32)).tolist()
    return scores


class _Encoder:
    def __init__(self, tokenizer: Path, weights: Path) -> None:
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer, Truncation

        settings = Tokenizer.from_file(str(tokenizer))
        settings.padding, settings.truncation = None, Truncation(max_length=MAX_TOKENS)
        self._tokenizer = settings.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # leaves the other cores to the store
        self._session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]

    def vector(self, text: str) -> list[float]:
        import numpy

        tokens = self._tokenizer.encode(text[:_MAX_CHARACTERS].encode(errors="replace").decode())
        known = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        feed = {name: numpy.array([known[name]], dtype=numpy.int64) for name in self._inputs}
        output = self._session.run(None, feed)[0][0]
        pooled = output.mean(axis=0) if output.ndim == 2 else output
        unit: list[float] = (pooled / max(float(numpy.linalg.norm(pooled)), 1e-12)).tolist()
        return unit


@lru_cache(maxsize=2)
def _load(model: str) -> _Encoder:
    try:
        encoder = _Encoder(*_files(model))
        encoder.vector("A model that takes other inputs fails here.")
    except ImportError:
        raise
    except Exception as error:  # onnxruntime's and the hub's errors share no narrower class
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise Invalid(
            f"The model {model!r:.200} cannot be loaded: {cause:.300}. Name a folder or a Hugging Face repository that "
            "holds tokenizer.json and an ONNX sentence model. A repository's first use needs the network."
        ) from None
    return encoder


def _files(model: str) -> tuple[Path, Path]:
    folder = Path(model).expanduser()
    if folder.is_dir():
        return _find(lambda name: (folder / name).resolve(strict=True))
    if folder.is_absolute() or model.startswith("."):
        raise FileNotFoundError("there is no such folder")
    from huggingface_hub import hf_hub_download

    try:
        # The copy on disk comes first: it works offline, and a new upload cannot change what saved vectors mean.
        return _find(lambda name: Path(hf_hub_download(model, name, local_files_only=True)))
    except FileNotFoundError:
        return _find(lambda name: Path(hf_hub_download(model, name)))


def _find(fetch: Callable[[str], Path]) -> tuple[Path, Path]:
    from huggingface_hub.errors import EntryNotFoundError

    tokenizer = fetch("tokenizer.json")
    for name in _WEIGHTS:
        try:
            return tokenizer, fetch(name)
        except (FileNotFoundError, EntryNotFoundError):
            continue
    raise FileNotFoundError(f"none of {', '.join(_WEIGHTS)} could be read")


@contextmanager
def _extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Invalid(
            f"Search by meaning needs the semantic extra ({error}). "
            "Install it: pip install 'agent-state-substrate[semantic]'"
        ) from None
