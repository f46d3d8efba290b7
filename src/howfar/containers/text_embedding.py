"""Sentence embeddings from an ONNX model."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from howfar.backends.arrays import convert_to_numpy
from howfar.containers.adapters import is_table
from howfar.containers.observations import convert_to_array
from howfar.runtime.extras import import_extra
from howfar.runtime.progress import track_progress
from howfar.runtime.threads import map_threads

TextEncoder = Callable[[list[str]], Any]
"""Maps n strings to an array of shape (n, d)."""

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_TOKENIZER_FILE, _POOLING_FILE = "tokenizer.json", "1_Pooling/config.json"
_MODEL_FILES = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_DEFAULT_MAX_TOKEN_COUNT = 256
# Bounds the time spent on tokenizing text that would be truncated.
_MAX_CHARACTERS_PER_TOKEN = 32


def embed_text(strings: Iterable[str], model: str | os.PathLike[str] | TextEncoder = "default") -> np.ndarray:
    """Embed texts as vectors, in which paraphrases are near and unrelated texts are far.

    A named model requires the extra `text`. A text longer than the model's limit is truncated.

    Parameters
    ----------
    strings : iterable of str
        A list, an array or a column of a frame.
    model : str, path or callable, default="default"
        A directory or a repository on the Hugging Face Hub with `tokenizer.json` and an ONNX model, or a
        function from a list of n strings to an array of shape (n, d). "default" is the int8
        Xenova/all-MiniLM-L6-v2, an English model of 23 MB. A repository is downloaded once and cached.

    Returns
    -------
    ndarray of shape (n, d) and dtype float32
        With an ONNX model each row has norm 1, and depends on its own text only.

    Raises
    ------
    TypeError
        If `strings` is a single string, or holds a value that is not a string.
    FileNotFoundError
        If the model is neither a directory nor a repository that can be downloaded, or lacks a file.
    ValueError
        If the model cannot be loaded, or does not return one finite vector per text.
    ModuleNotFoundError
        If the extra `text` is not installed.

    Examples
    --------
    >>> import howfar
    >>> late, delayed, soup = howfar.embed_text(["My parcel is late", "The delivery is delayed", "Hot soup"])
    >>> late.shape, bool(late @ delayed > 0.5 > late @ soup)
    ((384,), True)
    """
    if isinstance(strings, str | bytes | Mapping) or is_table(strings) or not hasattr(strings, "__iter__"):
        raise TypeError(f"strings must be a list or a column of strings; got a {type(strings).__name__}.")
    texts = strings.to_pylist() if hasattr(strings, "to_pylist") else list(strings)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(
                f"strings[{index}] is {text!r:.60}, which is not a string. Drop or fill it first."
            )
    return encode_texts(load_text_encoder(model, "model"), texts, "model")


def encode_texts(encoder: TextEncoder, texts: list[str], parameter: str) -> np.ndarray:
    """Return the float32 vectors of `texts`, encoding each distinct text once."""
    indices = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    # Without texts, the empty string gives the dimension.
    distinct = [str(text) for text in indices] or [""]
    vectors = convert_to_array(encoder(distinct), f"the result of {parameter}=")
    vectors = np.asarray(convert_to_numpy(vectors), np.float32)
    if vectors.ndim != 2 or len(vectors) != len(distinct) or not vectors.shape[1]:
        raise ValueError(
            f"{parameter}= must return an array of shape ({len(distinct)}, dimensions) for {len(distinct)} "
            f"strings; got shape {vectors.shape}."
        )
    if not np.isfinite(vectors).all():
        raise ValueError(f"{parameter}= returned a vector with a missing or infinite value.")
    return vectors[[indices[text] for text in texts]]


def load_text_encoder(model: Any, parameter: str) -> TextEncoder:
    """Return the encoder for the argument `model`, whose name in error messages is `parameter`."""
    if callable(model):
        return model
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"{parameter} must be a model name, a directory or a callable; got {model!r:.60}.")
    name, directory = DEFAULT_MODEL if model == "default" else os.fspath(model), Path(model).expanduser()
    if model != "default" and directory.is_dir():
        return _OnnxEncoder(
            lambda file: directory / file if (directory / file).is_file() else None, name, parameter
        )
    if isinstance(model, os.PathLike) or name.startswith((".", "~")) or directory.is_absolute():
        raise FileNotFoundError(f"{parameter}={name} is not a directory.")
    return _load_hub_encoder(name, parameter)


@functools.lru_cache(maxsize=2)
def _load_hub_encoder(name: str, parameter: str) -> TextEncoder:
    hub = import_extra("huggingface_hub", "text", f"{parameter}=")
    errors = import_extra("huggingface_hub.errors", "text", f"{parameter}=")

    def find_cached_file(file: str) -> Path | None:
        path = hub.try_to_load_from_cache(name, file)
        return Path(path) if isinstance(path, str) else None

    # The model is downloaded last, so with it the cache is complete and no request is needed.
    with contextlib.suppress(errors.HFValidationError):
        if find_cached_file(_TOKENIZER_FILE) and any(map(find_cached_file, _MODEL_FILES)):
            return _OnnxEncoder(find_cached_file, name, parameter)

    def download_file(file: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(name, file))
        except errors.EntryNotFoundError as error:
            if file != _TOKENIZER_FILE:
                return None
            cause: Exception = error
        except (errors.HfHubHTTPError, errors.HFValidationError) as error:
            cause = error
        raise FileNotFoundError(
            f"{parameter}={name} is not a directory, and its {file} could not be downloaded from the Hugging "
            "Face Hub. Check the name and the network connection, or give a directory that holds the model."
        ) from cause

    return _OnnxEncoder(download_file, name, parameter)


class _OnnxEncoder:
    """A transformer with mean or first-token pooling. `find_file` returns None for a missing file."""

    def __init__(self, find_file: Callable[[str], Path | None], name: str, parameter: str) -> None:
        onnxruntime, tokenizers = (
            import_extra(one, "text", f"{parameter}=") for one in ("onnxruntime", "tokenizers")
        )
        self._label = f"{parameter}={name}"
        if (tokenizer_path := find_file(_TOKENIZER_FILE)) is None:
            raise FileNotFoundError(f"{self._label} has no {_TOKENIZER_FILE}.")
        pooling_path = find_file(_POOLING_FILE)
        if (model_path := next(filter(None, map(find_file, _MODEL_FILES)), None)) is None:
            raise FileNotFoundError(
                f"{self._label} has no ONNX model: none of {', '.join(_MODEL_FILES)} was found."
            )
        options = onnxruntime.SessionOptions()
        # Texts run in parallel on howfar's threads. Errors are raised, so they need not be logged too.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        # Both libraries raise direct subclasses of Exception.
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path))
            tokenizer.padding = None
            tokenizer.truncation = tokenizer.truncation or tokenizers.Truncation(_DEFAULT_MAX_TOKEN_COUNT)
            self._tokenizer, self._max_token_count = tokenizer.compile(), tokenizer.truncation.max_length
            self._session = onnxruntime.InferenceSession(model_path, options, ["CPUExecutionProvider"])
            pooling = json.loads(pooling_path.read_bytes()) if pooling_path else {}
        except Exception as error:
            raise ValueError(f"{self._label} could not be loaded: {error}") from error
        self._uses_first_token = bool(pooling.get("pooling_mode_cls_token"))
        self._input_names = [node.name for node in self._session.get_inputs()]
        output_names = [node.name for node in self._session.get_outputs()]
        self._output_name = "sentence_embedding" if "sentence_embedding" in output_names else output_names[0]

    def __call__(self, texts: list[str]) -> np.ndarray:
        with track_progress("Embedding text", len(texts)) as advance:

            def encode_text(text: str) -> np.ndarray:
                advance(1)
                return self._encode_text(text)

            # An int8 model scales its activations per batch, so in a batch each text would change the others.
            return np.stack(map_threads(encode_text, texts))

    def _encode_text(self, text: str) -> np.ndarray:
        text = text[: _MAX_CHARACTERS_PER_TOKEN * self._max_token_count].encode(errors="replace").decode()
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        try:
            (output,) = self._session.run(
                [self._output_name], {name: inputs[name] for name in self._input_names}
            )
        except Exception as error:
            raise ValueError(f"{self._label} is not a text encoder that howfar can run: {error}") from error
        vector = output[0]
        if vector.ndim == 2:
            vector = vector[0] if self._uses_first_token else vector.mean(axis=0, dtype=np.float32)
        return vector / (np.linalg.norm(vector) or 1)
