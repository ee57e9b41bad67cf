"""What was stored in format version 1 still opens. The files in `format_1` come from the phantom."""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, gaps

import lungreg
from lungreg.phantom import Phantom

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


def test_a_later_format_is_named(tmp_path):
    (tmp_path / "result.json").write_text('{"format_version": 2}')
    with pytest.raises(lungreg.InputError, match="upgrade lungreg"):
        lungreg.load_result(tmp_path)
