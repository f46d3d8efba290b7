import json
import shutil
import socket

import huggingface_hub
import numpy as np
import polars as pl
import pytest

import howfar
from howfar.containers.text_embedding import DEFAULT_MODEL

TEXTS = [
    "The parcel never arrived.",
    "My package was not delivered.",
    "Preheat the oven and chop the onions.",
]


@pytest.fixture
def model_directory(tmp_path):
    howfar.embed_text([])
    for file in ("tokenizer.json", "onnx/model_quantized.onnx"):
        shutil.copy(huggingface_hub.try_to_load_from_cache(DEFAULT_MODEL, file), tmp_path)
    return tmp_path


def test_paraphrases_are_near_and_unrelated_texts_are_far():
    vectors = howfar.embed_text(TEXTS)
    assert vectors.shape == (3, 384) and vectors.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=0, atol=1e-6)
    assert vectors[0] @ vectors[1] > 0.5 and vectors[0] @ vectors[2] < 0.2


def test_vector_does_not_depend_on_other_texts():
    vectors = howfar.embed_text(["", "word " * 100_000, "\ud800 日本語", TEXTS[0], TEXTS[0]])
    np.testing.assert_array_equal(vectors[3:], howfar.embed_text(pl.Series(TEXTS))[[0, 0]])
    assert howfar.embed_text([]).shape == (0, 384)


def test_directory_works_offline(model_directory, monkeypatch):
    expected = howfar.embed_text(TEXTS)
    monkeypatch.delattr(socket, "socket")
    np.testing.assert_array_equal(howfar.embed_text(TEXTS, model_directory), expected)
    (model_directory / "1_Pooling").mkdir()
    (model_directory / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    assert 0.1 < howfar.embed_text(TEXTS, str(model_directory))[0] @ expected[0] < 0.99


def test_incomplete_directory_raises(model_directory):
    (model_directory / "model_quantized.onnx").write_text("truncated")
    with pytest.raises(ValueError, match="could not be loaded"):
        howfar.embed_text(TEXTS, model_directory)
    (model_directory / "model_quantized.onnx").unlink()
    with pytest.raises(FileNotFoundError, match="has no ONNX model"):
        howfar.embed_text(TEXTS, model_directory)
    with pytest.raises(FileNotFoundError, match="is not a directory"):
        howfar.embed_text(TEXTS, model_directory / "missing")


@pytest.mark.parametrize("name", ["example/missing-model", "not a/valid/name"])
def test_missing_hub_model_raises(name, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(
        FileNotFoundError, match=f"model={name} is not a directory, and .* could not be downloaded"
    ):
        howfar.embed_text(TEXTS, name)


def test_callable_receives_distinct_texts():
    vectors = howfar.embed_text(["a", "bb", "a"], lambda texts: [[len(text), len(texts)] for text in texts])
    assert vectors.tolist() == [[1, 2], [2, 2], [1, 2]]
    with pytest.raises(ValueError, match=r"must return an array of shape \(3, dimensions\)"):
        howfar.embed_text(TEXTS, lambda texts: np.ones(3))


@pytest.mark.parametrize("strings", ["one text", ["text", None], pl.DataFrame({"text": TEXTS}), 3])
def test_non_strings_raise(strings):
    with pytest.raises(TypeError, match="strings"):
        howfar.embed_text(strings)
