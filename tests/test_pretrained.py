import dataclasses
import json
import shutil
import socket

import numpy as np
import pytest
import safetensors.numpy
from scipy import special

import campal_jax
from campal_jax import UserError
from campal_jax.methods import SELECTORS
from campal_jax.models.checkpoint import Checkpoint
from campal_jax.models.dinov2 import Dinov2Small
from campal_jax.models.feature_cache import FeatureCache
from campal_jax.training.logistic import logistic_regression
from tests.photos import write_photos, write_small_dinov2
from tests.support import PLAIN, ROOT, python, run, tiny_config, tiny_learner, untimed

REFERENCE = json.loads((ROOT / "tests/reference_features.json").read_text())


@pytest.mark.parametrize("name", REFERENCE)
@pytest.mark.parametrize("side", [112, 224])
def test_features_equal_those_of_the_pytorch_original(name, side):
    y, x, channel = np.ogrid[:side, :side, 1:4]
    images = (127 + 127 * np.sin(x * y / (90 * channel) + x / 17)).astype(np.uint8)[None]
    try:
        trainer = tiny_learner({"model.name": name, "model.resolution": side}).trainer
        features = trainer.untrained(images)(images).features
    except UserError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip("needs Hugging Face")
    np.testing.assert_allclose(features[0, ::8], REFERENCE[name][str(side)], atol=2e-5)


def test_without_a_network_the_message_offers_the_net_from_scratch(tmp_path, monkeypatch):
    write_photos(tmp_path / "photos", 2)
    with socket.create_server(("127.0.0.1", 0)) as closed:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
    for name in ("HF_HOME", "HF_HUB_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / "empty"))
    flags = f"--images={tmp_path}/photos", f"--workdir={tmp_path}/project"
    output, _ = python("-m", "campal_jax.main", "query", *flags).communicate(timeout=100)
    assert "--config.model.name=fast_net" in output
    assert "Traceback" not in output


@pytest.fixture
def folder(tmp_path):
    write_photos(tmp_path / "photos", by_class=True)
    return tmp_path / "photos"


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.slow
def test_every_strategy_that_fits_runs_on_a_frozen_backbone(name, folder, small_backbone, tmp_path):
    config = tiny_config(folder, small_backbone | {"strategy.name": name, "budget.cycles": 2})
    if name not in ("lada", "bgadl", "ta_vaal"):
        assert run(config, tmp_path / "run")[-1]["test_accuracy"] == 1
    else:
        with pytest.raises(UserError, match="dinov2_small is frozen"):
            run(config, tmp_path / "run")


def test_each_image_goes_through_the_backbone_once(folder, small_backbone, embedded, tmp_path):
    run(tiny_config(folder, small_backbone | PLAIN), tmp_path / "run")
    longer = tiny_config(folder, small_backbone | PLAIN | {"budget.cycles": 4})
    resumed = run(longer, tmp_path / "run")
    assert sum(embedded) == 60
    assert untimed(resumed) == untimed(run(longer, tmp_path / "whole"))


def test_a_saved_model_is_whole_and_a_runs_model_knows_its_weights(folder, tmp_path):
    run(tiny_config(folder, write_small_dinov2(tmp_path / "weights") | PLAIN), tmp_path / "run")
    model = campal_jax.load_model(tmp_path / "run")
    images = np.random.default_rng(0).integers(0, 255, (3, *model.image_shape), np.uint8)
    campal_jax.save_model(model, tmp_path / "model")
    write_small_dinov2(tmp_path / "weights", seed=1)
    with pytest.raises(UserError, match="not those that"):
        campal_jax.load_model(tmp_path / "run")
    shutil.rmtree(tmp_path / "weights")
    again = campal_jax.load_model(tmp_path / "model")
    np.testing.assert_array_equal(again(images).logits, model(images).logits)
    assert again.class_names == ("daisy", "iris", "rose")


def test_weights_of_another_net_are_named(small_backbone, tmp_path):
    for weights, message in ((small_backbone["model.weights"], "not hold"), (tmp_path, "has no")):
        learner = tiny_learner({"model.name": "resnet18_imagenet", "model.weights": weights})
        with pytest.raises(UserError, match=message):
            learner.trainer.untrained(np.zeros((1, 8, 8, 3), np.uint8))


def test_the_last_layer_is_the_optimum_of_its_loss():
    features, targets = np.random.default_rng(0).normal(size=(40, 6)), np.eye(4)[np.arange(40) % 3]
    head = logistic_regression(features, targets, 40)
    p = special.softmax(features @ head["kernel"] + head["bias"], axis=1)
    np.testing.assert_allclose(features.T @ (p - targets), -head["kernel"] / 100, atol=0.02)
    assert p[:, 3].max() < 0.01


def test_a_damaged_part_of_the_cache_is_computed_again(tmp_path):
    digests = [bytes(32), b"a" * 31 + b"\0"]
    for value in (1, 2, 3):
        with FeatureCache(tmp_path) as cache:
            found = cache.get("m", digests, lambda new, x=value: np.full((len(new), 3), x, "f4"))
        assert (found == {1: 1, 2: 1, 3: 3}[value]).all()
        if value == 2:
            (part,) = tmp_path.iterdir()
            part.write_bytes(part.read_bytes()[:-5])


def test_only_pinned_images_are_hashed_once():
    images, rows = np.zeros((2, 4, 4, 3), np.uint8), np.arange(2)
    with FeatureCache() as cache:
        before = cache.digests(cache.pin(images), rows)
        images[1] = 1
        assert cache.digests(images, rows) == before
    assert cache.digests(images, rows)[0] == before[0] != cache.digests(images, rows)[1]


def test_weights_with_layers_to_spare_are_refused_but_a_published_head_is_not(folder, tmp_path):
    config = tiny_config(folder, write_small_dinov2(tmp_path / "weights") | PLAIN)
    path = tmp_path / "weights/model.safetensors"
    tensors = safetensors.numpy.load(path.read_bytes()) | {"classifier.weight": np.ones(3)}
    safetensors.numpy.save_file(tensors, path)
    run(config, tmp_path / "headed")
    safetensors.numpy.save_file(tensors | {"embeddings.register_tokens": np.ones(3)}, path)
    with pytest.raises(UserError, match=r"larger net.*register_tokens"):
        run(config, tmp_path / "larger")


def test_a_run_is_not_extended_with_other_weights(folder, tmp_path):
    changes = write_small_dinov2(tmp_path / "weights") | PLAIN
    run(tiny_config(folder, changes | {"budget.cycles": 1}), tmp_path / "run")
    write_small_dinov2(tmp_path / "weights", seed=1)
    with pytest.raises(UserError, match=r"another version of model\.weights"):
        run(tiny_config(folder, changes), tmp_path / "run")


class NegatedSmall(Dinov2Small):
    def pool(self, x):
        return -super().pool(x)


def test_two_nets_with_one_checkpoint_share_no_features(project, truth):
    project.label(truth)
    images = np.zeros((1, 28, 28, 3), np.uint8)
    with FeatureCache() as cache:
        first = dataclasses.replace(project.model(), cache=cache)(images).features
        project.query(overrides={"model.name": f"{__name__}:NegatedSmall"})
        second = dataclasses.replace(project.model(), cache=cache)(images).features
    np.testing.assert_allclose(first, -second, atol=1e-6)


class Doubled(campal_jax.Objective):
    def classification(self, backbone, features, batch):
        return 2 * super().classification(backbone, features, batch)


class WithDoubled(campal_jax.Learner):
    objective = Doubled()


def test_an_objective_that_a_frozen_backbone_would_ignore_is_refused(folder, small_backbone):
    config = tiny_config(folder, small_backbone | {"learner.name": f"{__name__}:WithDoubled"})
    with pytest.raises(UserError, match="Doubled cannot take effect"):
        run(config, folder / "run")


def test_the_check_for_the_hub_keeps_its_timeout_and_tries_again(tmp_path, monkeypatch):
    timeouts = []

    def fails_once(url, timeout):
        timeouts.append(timeout)
        if len(timeouts) == 1:
            raise TimeoutError

    (tmp_path / "weights").write_bytes(b"content")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 77)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", fails_once)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: tmp_path / "weights")
    assert (Checkpoint("some/net").file.content, timeouts) == (b"content", [77, 77])
