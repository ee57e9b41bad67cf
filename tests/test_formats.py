"""What was stored in format version 1 still opens. The files in `format_1` come from the phantom."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, cli, gaps
from trainings import refusal, train

import lungreg
from lungreg.networks.model import load_model
from lungreg.simulation.phantom import Phantom

STORED = ROOT / "tests/format_1"


def test_a_result_folder():
    start, end = Phantom(8.0).landmarks(18, 0)
    assert gaps(lungreg.apply(STORED / "result", start, to="moving"), end).mean() < 0.5 * gaps(start, end).mean()
    assert gaps(lungreg.apply(STORED / "result", end, to="fixed"), start).mean() < 0.5 * gaps(start, end).mean()


def test_a_motion_model():
    model, (start, end) = lungreg.load_motion(STORED / "motion"), Phantom(8.0).landmarks(18, 0)
    assert (model.names, model.reference) == (["00", "50"], "50")
    assert gaps(model.deformation(25).map_points(start), (start + end) / 2).mean() < 0.25 * gaps(start, end).mean()
    assert np.isfinite(model.image(25).voxels).all()


def test_a_checkpoint_resumes(tmp_path, capfd):
    import monai.bundle

    out = shutil.copytree(STORED / "run", tmp_path / "run")
    monai.bundle.run(
        "training",
        config_file=str(ROOT / "bundles/cdidn/configs/train.json"),
        output_dir=str(out),
        epochs=2,
        **json.loads((STORED / "run.json").read_text()),
    )
    printed = capfd.readouterr().out
    assert "Resuming after epoch 1" in printed and "epoch 1 of" not in printed and "epoch 2 of 2" in printed


def test_a_trained_bundle_loads_as_it_is(tmp_path, pair):
    stored = torch.load(STORED / "bundle/models/model.pt")
    loaded = load_model(STORED / "bundle").network.state_dict()
    assert all(torch.equal(loaded[key], stored[key]) for key in stored)
    assert load_model(STORED / "bundle").inferer.halvings == [0]
    assert load_model(STORED / "bundle").preprocessing.transforms[3].outside_hu is None
    scans = [pair / "fixed.nii.gz", pair / "moving.nii.gz"]
    assert cli("register", *scans, "--network", STORED / "bundle", "--out", tmp_path / "out") == 0


def test_a_trained_bundles_weights_start_a_new_run(tmp_path):
    import monai.bundle

    weights = STORED / "bundle/models/model.pt"
    options = json.loads((STORED / "run.json").read_text()) | {"initial_weights": str(weights), "seed": 7}
    config = str(ROOT / "bundles/cdidn/configs/train.json")
    monai.bundle.run("training", config_file=config, output_dir=str(tmp_path / "out"), epochs=1, **options)
    before, after = torch.load(weights), torch.load(tmp_path / "out/models/model.pt")
    assert 0 < max((before[key] - after[key]).abs().max() for key in before) < 0.01


def test_an_upgraded_bundle_runs_its_own_configs(tmp_path, pair, capsys):
    import monai.bundle

    bundle = shutil.copytree(STORED / "bundle", tmp_path / "bundle")
    inference = {"config_file": str(bundle / "configs/inference.json"), "dataset_dir": str(pair)}
    with pytest.raises(RuntimeError, match="Failed to evaluate"):
        monai.bundle.run(**inference, output_dir=str(tmp_path / "result"))
    assert cli("upgrade", bundle) == cli("upgrade", bundle) == 0 and capsys.readouterr().out.endswith("up to date.\n")
    monai.bundle.run(**inference, output_dir=str(tmp_path / "result"))
    assert lungreg.load_result(tmp_path / "result").verdict == "ok"
    assert (bundle / "configs/train.json.before_upgrade").read_bytes() == (
        STORED / "bundle/configs/train.json"
    ).read_bytes()
    training = {"config_file": str(bundle / "configs/train.json"), "patch": [32, 32, 32], "epochs": 1}
    monai.bundle.run("training", **training, output_dir=str(tmp_path / "tuned"))
    assert load_model(tmp_path / "tuned").network.widths == [2] * 5
    evaluating = [str(bundle / f"configs/{name}.json") for name in ("train", "evaluate")]
    monai.bundle.run("evaluating", config_file=evaluating, output_dir=str(tmp_path / "unused"))
    assert "landmark_mm" in capsys.readouterr().out and not (tmp_path / "unused").exists()


@pytest.mark.parametrize("suffix", ["json", "yaml"])
def test_an_upgraded_overlay_keeps_its_effect(tmp_path, suffix):
    import monai.bundle

    simulated = {"_target_": "lungreg.training.samples.SimulatedPairs", "study": "@study", "prepare": "@preprocessing"}
    simulated |= {"patch": "@patch", "seed": "@seed", "length": 3, "breaths": 1, "known": True}
    old = {"train#dataset": simulated, "preprocessing#spacing": [8, 8, 8], "preprocessing#intensities#sigmas": [2.0]}
    old |= {"loss": {"_target_": "lungreg.training.losses.KnownFieldLoss"}, "pairing": "simulated"}
    overlay = tmp_path / f"mine.{suffix}"
    monai.bundle.ConfigParser.export_config_file(old, overlay, suffix)
    assert lungreg.upgrade_bundle(overlay) == [overlay] and lungreg.upgrade_bundle(overlay) == []
    files = [str(ROOT / "bundles/cdidn/configs/train.json"), str(overlay)]
    running = monai.bundle.create_workflow(config_file=files, output_dir=str(tmp_path / "o"), workflow_type="train")
    samples = running.train_dataset
    assert len(samples) == 3 and samples[0]["label"].shape == (4, 64, 64, 64)
    assert samples.preprocessing.transforms[6].transform.sigmas == [2.0]


def test_a_checkpoint_refuses_another_grid(tmp_path):
    options = json.loads((STORED / "run.json").read_text()) | {"preprocessing#spacing": [7, 7, 7]}
    out = shutil.copytree(STORED / "run", tmp_path / "run")
    assert "preprocessing#spacing was [8, 8, 8]" in refusal(train, "cdidn", out, **options)


def test_a_later_format_is_named(tmp_path):
    (tmp_path / "result.json").write_text('{"format_version": 2}')
    with pytest.raises(lungreg.InputError, match="upgrade lungreg"):
        lungreg.load_result(tmp_path)
