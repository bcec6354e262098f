import configparser
import contextlib
import os
from pathlib import Path

import pytest

import campal_jax
from campal_jax.config.loading import load_config
from campal_jax.config.recipes import RECIPES, to_settings
from campal_jax.main import main
from campal_jax.runtime.compilation_cache import shared_between_commands
from campal_jax.training.unused_keys import unused_settings
from tests.support import ROOT, finish, python, read_metrics, tiny_flags


def test_runs_under_runs_and_the_same_command_resumes(npz, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = tiny_flags(npz, "")[1:]
    monkeypatch.setattr("campal_jax.runtime.progress._SECONDS_BETWEEN_LINES", 0)
    assert main(flags) == 0
    output = capsys.readouterr()
    assert output.out.count("accuracy") == 3
    assert "run: 2 of 3 cycles, " in output.err
    assert "\r" not in output.err
    monkeypatch.setattr("campal_jax.runtime.progress.can_redraw", lambda: True)
    assert main(["run", *flags, "--config.budget.cycles", "4"]) == 0
    output = capsys.readouterr()
    assert (output.out.count("accuracy"), "cycle/s" in output.err) == (1, True)
    (workdir,) = (tmp_path / "runs").iterdir()
    assert len(read_metrics(workdir)) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config.budget.cycle=3", "Did you mean 'budget.cycles'"),
        ("--config.budget=3", "budget.initial"),
        ("--config.strategy.name=entropie", "least_confidence, margin"),
        ("--config.strategy.name=entropy --config.strategy.aggregation=chamfer", "density, max"),
        ("--config.strategy.name=badge --config.strategy.aggregation=min", "chamfer, hausdorff"),
        ("--config.strategy.name=no.such:thing", "Cannot import"),
        ("--config.augment.operators=rotate,blur", "shear_x"),
        ("--config.augment.operators=", "at least one"),
        ("--config.augment.labeled_strengths=1,9", "from 0 to 7"),
        ("--config.augment.single_views=0 --config.augment.mixed_views=0", "turn views off"),
        ("--config.model.name=resnet", "resnet18"),
        ("--config=photos --config.train.loss=consistency", "is frozen"),
        ("--config.train.loss=mse", "consistency"),
        ("--config.train.steps=0 --config.train.epochs=0", "Set one"),
        ("--config.train.steps=1.5", "whole number"),
        ("--config.train.learning_rate=nan", "a number"),
        ("--config.train.flip=maybe", "true or false"),
        ("--config.budget.query=0", "at least 1"),
        ("--config=none.py", "does not exist"),
        ("--config=cifar", "paper:cifar10"),
        (f"--config={ROOT}/configs/paper.py:mnist", "paper:svhn"),
    ],
)
def test_mistakes_are_refused_before_data_loads(flags, message, tmp_path, capsys):
    workdir = tmp_path / "run"
    assert main([f"--workdir={workdir}", "--config.data.path=unread.npz", *flags.split()]) == 1
    assert message in capsys.readouterr().err
    assert not workdir.exists()


@pytest.mark.parametrize("text", ["1,3", "(1, 3)", "[1,3]", " 1, 3,", "'1','3'", "1.0,3"])
def test_lists_as_people_type_them(text):
    config = load_config("default", {"augment.labeled_strengths": text})
    assert config.augment.labeled_strengths == (1, 3)


def test_values_as_people_set_them(tmp_path):
    config = campal_jax.get_config()
    config.augment.labeled_strengths, config.augment.operators = 0, ["rotate"]
    config.data.path = tmp_path
    settings = to_settings(config, {"train.steps": "1e3", "train.label_smoothing": "5e-4"})
    assert (settings.augment.labeled_strengths, settings.augment.operators) == ((0,), ("rotate",))
    assert (settings.data.path, settings.train.steps) == (str(tmp_path), 1000)
    assert settings.train.label_smoothing == 5e-4


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_has_its_file(name):
    file, _, argument = name.partition(":")
    source = f"{ROOT}/configs/{file}.py" + (f":{argument}" if argument else "")
    config = load_config(source, {})
    assert config == campal_jax.get_config(name)
    assert not (config.train.flip and config.data.name == "svhn")


def test_the_wheel_lists_every_package():
    (parser := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    files = (x for x in ROOT.glob("campal_jax/**/*.*") if x.parent.name != "__pycache__")
    folders = {".".join(x.parent.relative_to(ROOT).parts) for x in files}
    assert set(parser["options"]["packages"].split()) == folders | {"campal_jax.recipes"}


def test_a_fault_in_a_config_file_is_located(tmp_path, capsys):
    path = tmp_path / "mine.py"
    path.write_text(
        "import campal_jax\ndef get_config():\n  config = campal_jax.get_config()\n"
        "  config.train.stepz = 3\n"
    )
    assert main([f"--config={path}"]) == 1
    assert "mine.py, line 4" in capsys.readouterr().err


def test_imports_stay_light():
    code = (
        "import sys, campal_jax.main; assert 'jax' not in sys.modules; from campal_jax import *; "
        "print([m for m in ('tensorflow_datasets', 'matplotlib') if m in sys.modules])"
    )
    assert finish(python("-c", code)).splitlines()[-1] == "[]"


@pytest.mark.parametrize("recipe", ["default", "cifar10"])
@pytest.mark.parametrize("floor", [{}, {"train.least_steps": 7}])
def test_a_users_epochs_beat_the_recipes_length(recipe, floor):
    changes, assigned = floor | {"train.epochs": 2}, campal_jax.get_config(recipe)
    assigned.update_from_flattened_dict(changes)
    for config in (assigned, load_config(recipe, changes)):
        train = to_settings(config).train
        assert (train.steps, train.epochs, train.least_steps) == (0, 2, 7 * len(floor))
    assert to_settings(load_config("cifar10", {})).train.least_steps == 2000


def test_keys_without_an_effect_are_named():
    for name in RECIPES:
        assert unused_settings(to_settings(campal_jax.get_config(name))) == []
    changes = {"train.learning_rate": 1, "model.widths": 8}
    assert unused_settings(to_settings(campal_jax.get_config("photos"), changes)) == [
        "No effect, since dinov2_small is frozen: train.learning_rate.",
        "No effect, since dinov2_small has fixed widths: model.widths.",
    ]


def test_only_a_command_that_ends_shares_its_compiled_code(tmp_path, monkeypatch):
    def command():
        monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
        return shared_between_commands()

    def folder():
        return Path(os.environ["JAX_COMPILATION_CACHE_DIR"])

    with command():
        (folder() / "whole").write_text("code")
    with contextlib.suppress(KeyboardInterrupt), command():
        (folder() / "cut").write_text("co")
        raise KeyboardInterrupt
    with command():
        assert {path.name: path.read_text() for path in folder().iterdir()} == {"whole": "code"}
    assert len(list(tmp_path.glob("campal_jax/compiled/*"))) == 1
