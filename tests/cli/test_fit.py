import json

import pytest

from tests.support.models import AWQ, LLAMA_8B, LLAMA_70B
from tests.support.nodes import provision


@pytest.fixture
def fit(tmp_path):
    def run(config, *more, encoding="utf-8"):
        text = config if isinstance(config, str) else json.dumps(config)
        (tmp_path / "config.json").write_text(text, encoding)
        return provision("fit", tmp_path, "--gpus", "3x3090", *more, home=tmp_path / "home")

    return run


def test_three_cards_become_a_pipeline(fit):
    answer = fit(LLAMA_70B | AWQ, "--json", encoding="utf-8-sig").expect(0).json
    assert (answer["fits"], answer["tensor_parallel"], answer["pipeline_parallel"]) == (True, 1, 3)
    assert 60_000 < answer["max_context"] < 80_000
    refusal = fit(LLAMA_70B | AWQ, "--tensor-parallel", 3).expect(2).err
    assert "3 cards can't split 64 attention heads" in refusal


def test_what_does_not_fit_says_what_would(fit):
    said = fit(LLAMA_70B).expect(1).out
    assert "131.4 GiB" in said
    assert "a 4-bit checkpoint" in said
    assert "7 x RTX 3090" in said


def test_training(fit):
    said = fit(LLAMA_8B, "--train", "full", "--ram", 256).expect(0).out
    assert "ZeRO stage 2, with the optimizer in RAM" in said


def test_an_unknown_architecture_is_not_proven(fit):
    answer = fit({"model_type": "novel"}, "--json").expect(3).json
    assert answer["fits"] is None
    assert "novel" in answer["reason"]


def test_a_file_that_is_no_config_is_named(fit):
    assert "config.json is not a model's config.json" in fit("<html>").expect(2).err
