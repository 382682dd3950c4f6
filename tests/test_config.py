import os
import shutil

import pytest
from ruamel.yaml import YAML
from support import REPOSITORY, Workspace

from dermai.config import load_config, typed_source
from dermai.errors import InputError
from dermai.stages import prepare
from dermai.workspace.init import init_workspace
from dermai.workspace.paths import PIPELINES


@pytest.fixture
def bare(tmp_path):
    (tmp_path / "params.yaml").write_text((PIPELINES / "params.yaml").read_text())
    for name in (".git", ".dvc"):
        (tmp_path / name).mkdir()
    return Workspace(tmp_path)


def config(workspace):
    return load_config(workspace.root / "params.yaml")


def test_the_checkout_is_a_demo_workspace():
    for ours, template in {"dvc.yaml": "dvc.yaml", ".dvc/config": "dvc-config"}.items():
        assert (REPOSITORY / ours).read_text() == (PIPELINES / template).read_text()
    if (settings := load_config(REPOSITORY / "params.yaml")).preset == "demo":
        assert settings.backbones == load_config(PIPELINES / "params.yaml").backbones


@pytest.mark.parametrize("preset", ["demo", "standard", "hub", "paper"])
def test_presets_hold_the_23_models_and_keep_the_comments(bare, preset):
    init_workspace(bare.root, preset)
    settings = config(bare)
    assert (settings.preset, len(settings.networks), len(settings.ensembles), settings.split.seed) == (preset, 14, 9, 0)
    assert (bare.root / "params.yaml").read_text().count("#") == (PIPELINES / "params.yaml").read_text().count("#")
    assert not list(bare.root.glob("params.*.yaml"))


def test_the_best_preset_shares_the_test_part_and_switches_back(bare):
    demo = (bare.root / "params.yaml").read_text(), config(bare).split
    init_workspace(bare.root, "best")
    assert (config(bare).split.seed, config(bare).split.test_share) == (demo[1].seed, demo[1].test_share)
    assert config(bare).backbones[config(bare).networks["compact"].backbone].int8 is True
    assert {row.weights for row in config(bare).backbones.values()} == {"hub"}
    init_workspace(bare.root, "demo")
    assert (bare.root / "params.yaml").read_text() == demo[0]
    assert not list(bare.root.glob("params.*.yaml"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.epoch": 3}, "train.epoch: unknown key"),
        ({"train.epochs": 0}, "train.epochs: .*not 0"),
        ({"split.folds": "ten"}, "split.folds"),
        ({"backbones.mobilenet.name": "small"}, "only for a row with one head"),
        ({"backbones.mobilenet.name": "ebdl-1", "backbones.mobilenet.heads": ["tl"]}, "another model has that name"),
        ({"backbones.mobilenet.size": 9}, "backbones.mobilenet.size: unknown key"),
        ({"backbones.mobilenet.weights": "hub"}, "no hub weights for mobilenet"),
        ({"backbones.mobilenet.weights": "imagenet"}, "weights must be"),
        ({"backbones.inception_v3.input_size": 64}, "at least 75"),
        ({"backbones.vgg": {"weights": "random", "input_size": 64}}, "'vgg' is not one of"),
        ({"backbones.a; rm": {"architecture": "tiny", "weights": "random", "input_size": 64}}, "a; rm"),
        ({"split.folds": 10, "train.folds": 1}, "a fifth"),
        (
            {"ensembles.ebdl-1.members": ["tl-mobilenet", "tl-vgg"]},
            "ebdl-1 list members that no row of backbones gives: tl-vgg",
        ),
    ],
)
def test_a_bad_setting_is_named(bare, changes, message):
    bare.set(changes)
    with pytest.raises(InputError, match=message):
        config(bare)


def test_removing_a_backbone_gives_one_message(bare):
    bare.set({"backbones": {"mobilenet": {"weights": "random", "input_size": 64}}})
    with pytest.raises(InputError, match=r"ensembles: \{\}") as error:
        config(bare)
    assert len(str(error.value).splitlines()) == 2


@pytest.mark.parametrize(("name", "weights"), [("convnext_tiny", "hub"), ("mobilenet", "keras"), ("tiny", "random")])
def test_backbone_makes_a_roster_of_one(bare, name, weights):
    init_workspace(bare.root, "quick", backbone=name)
    assert (list(config(bare).networks), config(bare).ensembles) == ([f"tl-{name}"], {})
    assert config(bare).backbones[name].weights == weights
    assert config(bare).studies.leakage.backbones == [name]


def test_a_rate_in_scientific_notation_is_a_number(bare):
    path = bare.root / "params.yaml"
    path.write_text(path.read_text().replace("learning_rate: 0.003", "learning_rate: 1e-3"))
    assert config(bare).train.learning_rate == 0.001


def test_init_keeps_edits(bare, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    bare.set({"train.epochs": 77})
    init_workspace(bare.root, None, [typed_source(data)])
    assert (config(bare).train.epochs, config(bare).data.source) == (77, str(data))
    init_workspace(bare.root, "hub")
    assert (config(bare).preset, config(bare).data.source) == ("hub", str(data))
    assert YAML().load(bare.root / "params.1.yaml")["train"]["epochs"] == 77
    assert list(data.iterdir()) == []


@pytest.mark.parametrize("source", [".", "data", "data/raw", "models/photos"])
def test_init_refuses_data_that_a_stage_would_overwrite(tmp_path, source):
    (tmp_path / source).mkdir(parents=True, exist_ok=True)
    with pytest.raises(InputError, match="Keep the two apart"):
        init_workspace(tmp_path, "demo", [typed_source(tmp_path / source)])
    assert not (tmp_path / "params.yaml").exists()


def test_missing_weights_stop_the_run_before_any_work(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.dermai("init")
    workspace.set({"backbones.mobilenet.weights": "absent.h5"})
    assert "absent.h5" in workspace.run("dvc", "repro", code=255).stderr
    assert not (tmp_path / "data").exists()


def test_stamps_follow_the_bytes_of_data_labels_and_weights(bare, tmp_path_factory, monkeypatch):
    outside = tmp_path_factory.mktemp("outside")
    files = {name: outside / name for name in ("photos/a.jpg", "labels.csv", "weights.h5")}
    (outside / "photos").mkdir()
    for path in files.values():
        path.write_text("old")
    settings = {
        "data.source": outside / "photos",
        "data.labels": files["labels.csv"],
        "backbones.mobilenet.weights": files["weights.h5"],
    }
    bare.set({key: str(path) for key, path in settings.items()})
    monkeypatch.chdir(bare.root)

    def stamps():
        prepare.run(config(bare))
        return {path.name: path.read_text() for path in (bare.root / "stamps").rglob("*") if path.is_file()}

    for name, stamp in zip(files, ("source", "source", "mobilenet"), strict=True):
        before, status = stamps(), files[name].stat()
        files[name].write_text("new")
        os.utime(files[name], ns=(status.st_atime_ns, status.st_mtime_ns))  # as `cp -p` would
        assert {key for key, value in stamps().items() if value != before[key]} == {stamp}
    before = stamps()
    shutil.rmtree(outside)
    assert stamps() == before


def test_the_users_data_comes_back_after_the_demo(bare, tmp_path_factory):
    init_workspace(bare.root, "hub", [typed_source(tmp_path_factory.mktemp("data"), map={"1": "mel"})])
    before = config(bare).data
    init_workspace(bare.root, "demo")
    assert config(bare).data.source == "generated"
    init_workspace(bare.root, "hub")
    assert config(bare).data == before


def test_each_option_belongs_to_the_source_before_it(bare, tmp_path_factory):
    first, second = tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("second")
    bare.dermai(
        "init",
        "--where",
        "a!=1",
        "--data",
        first,
        "--map",
        "0=nv",
        "--data",
        second,
        "--label-column=dx",
        "--where",
        "b=x",
    )
    assert [source.model_dump(exclude_defaults=True) for source in config(bare).data.sources] == [
        {"source": str(first), "map": {"0": "nv"}, "where": {"a!": ["1"]}},
        {"source": str(second), "label_column": "dx", "where": {"a!": ["1"], "b": ["x"]}},
    ]


def test_a_bare_init_upgrades_the_pipeline_and_keeps_edits(bare):
    today = YAML().load(PIPELINES / "dvc.yaml")
    old = YAML().load(PIPELINES / "dvc.yaml")
    old["stages"]["split"]["outs"] = ["data/split.csv"]
    old["stages"]["mine"] = today["stages"]["mine"] = {"cmd": "echo hello"}
    YAML().dump(old, bare.root / "dvc.yaml")
    bare.set({"train.epochs": 77})
    edited = (bare.root / "params.yaml").read_text()
    init_workspace(bare.root)
    assert YAML().load(bare.root / "dvc.yaml") == today
    assert (bare.root / "params.yaml").read_text() == edited
