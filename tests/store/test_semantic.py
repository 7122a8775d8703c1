import shutil
import struct
import sys

import pytest

from substrate import Invalid, semantic
from substrate.semantic import DEFAULT_MODEL, embed, similarities


def packed(vector):
    return struct.pack(f"<{len(vector)}f", *vector)


def test_texts_that_mean_the_same_are_nearest():
    query, *others = embed(DEFAULT_MODEL, ["my car will not start", "the automobile's engine is dead", "lemon cake"])
    itself, near, far = similarities(query, [packed(vector) for vector in [query, *others]])
    assert itself == pytest.approx(1, abs=1e-5) and near > far + 0.2


def test_any_text_gives_a_unit_vector_whatever_it_is_embedded_with():
    texts = ["tea", "", "\x00\ud800", "語 " * 100_000]
    vectors = embed(DEFAULT_MODEL, texts)
    assert [sum(x * x for x in vector) for vector in vectors] == pytest.approx([1] * 4, abs=1e-5)
    assert embed(DEFAULT_MODEL, ["tea"]) == vectors[:1]
    assert embed(DEFAULT_MODEL, []) == similarities(vectors[0], []) == []


def test_a_folder_serves_as_well_as_a_name(tmp_path):
    for path in semantic._files(DEFAULT_MODEL):
        shutil.copy(path, tmp_path)
    assert embed(str(tmp_path), ["tea"]) == embed(DEFAULT_MODEL, ["tea"])


def test_a_model_that_cannot_be_had_is_named_with_a_remedy(tmp_path):
    damaged = tmp_path / "damaged"
    damaged.mkdir()
    shutil.copy(semantic._files(DEFAULT_MODEL)[0], damaged)
    (damaged / "model.onnx").write_text("not a model")
    for model in (damaged, tmp_path, tmp_path / "missing", "not a name", ""):
        with pytest.raises(Invalid, match=r"cannot be loaded.*Name a folder"):
            embed(str(model), ["tea"])


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    for name in ("huggingface_hub", "numpy"):
        monkeypatch.setitem(sys.modules, name, None)
    for call in (lambda: embed("not loaded yet", ["tea"]), lambda: similarities([1.0], [])):
        with pytest.raises(Invalid, match=r"pip install .*\[semantic\]"):
            call()


def test_vectors_of_another_size_are_refused():
    with pytest.raises(Invalid, match="--rebuild"):
        similarities([1.0, 0.0], [packed([1.0]), packed([1.0, 0.0, 0.0])])
