"""The shipped weights, and the model zoo's checks."""

import gc
import json
import shutil
import sys

import monai.bundle
import numpy as np
import pytest
import torch
from helpers import ROOT, cli, data, gaps, points, run
from monai.transforms import Compose
from test_motion import popi_errors
from trainings import refusal

import lungreg
from lungreg.geometry import Image
from lungreg.io.images import write_image
from lungreg.networks.model import load_model
from lungreg.training.archive import archive_bundle

NETWORKS = pytest.mark.parametrize("name", ["dlung", "cdidn", "cdidn_plus"])
CONFIGS = {"meta_file": "configs/metadata.json", "config_file": "configs/inference.json"}
QUICK = {"refine": False, "region": "lungs", "report": False}


def infer(bundle, out, **options):
    monai.bundle.run(config_file=str(bundle / "configs/inference.json"), output_dir=str(out), **QUICK | options)


@pytest.mark.parametrize(
    ("name", "limit_mm", "popi_mm"), [("dlung", 1.9, 1.65), ("cdidn", 1.8, 2.1), ("cdidn_plus", 1.43, 1.7)]
)
def test_each_network_alone_on_real_patients(name, limit_mm, popi_mm):
    pair, popi = data("followup_pair"), data("popi_4dct")
    cases = [
        (
            pair / "fixed.nii.gz",
            pair / "moving.nii.gz",
            pair / "fixed_points.csv",
            pair / "moving_points.csv",
            limit_mm,
        ),
        (popi / "dicom/60", popi / "dicom/10", popi / "points/60.csv", popi / "points/10.csv", popi_mm),
    ]
    for fixed, moving, start, end, limit in cases:
        result = lungreg.register(fixed, moving, fixed_points=start, moving_points=end, network=name, refine=False)
        assert result.landmarks["mean_mm"] <= limit and result.quality.folded_cells == 0 and result.verdict != "failed"


def test_cdidn_plus_is_not_misled_by_lung_bases_that_are_cut_off(tmp_path):
    scan = lungreg.read_scan(data("chests/QIN-LSC-0088.nii.gz")).standard()
    inside = np.argwhere(lungreg.segment(scan).voxels > 0)[::500]
    cut = int(np.percentile(inside[:, 0], 35))
    write_image(
        tmp_path / "fixed.nii.gz", scan.crop([slice(*ends) for ends in zip((cut, 0, 0), scan.grid.shape, strict=True)])
    )
    write_image(tmp_path / "moving.nii.gz", scan)
    infer(ROOT / "bundles/cdidn_plus", tmp_path / "out", dataset_dir=str(tmp_path))
    direct = lungreg.register(tmp_path / "fixed.nii.gz", scan, network="cdidn_plus", refine=False, region="lungs")
    still = scan.grid.index_to_world(inside[inside[:, 0] > cut])
    for result in (direct, lungreg.load_result(tmp_path / "out")):
        assert gaps(result.forward.map_points(still), still).mean() < 1


def test_dlungs_own_motion_model():
    assert (
        np.mean(
            popi_errors(lungreg.model_motion(data("popi_4dct/dicom"), network="dlung", refine=False, region="lungs"))
        )
        <= 1.6
    )


@NETWORKS
def test_an_unpacked_archive_registers_as_the_command_line_does(tmp_path, pair, name):
    shutil.unpack_archive(archive_bundle(name, tmp_path), tmp_path / "elsewhere")
    root = tmp_path / "elsewhere" / name
    needed = ["LICENSE", "models/model.pt", "docs/README.md", "docs/data_license.txt", *CONFIGS.values()]
    assert all((root / file).stat().st_size in range(100, 25 << 20) for file in needed)
    loaded = monai.bundle.load(name, bundle_dir=root.parent, workflow_type="inference")
    assert type(loaded).__name__.lower() == name.replace("_", "")
    monai.bundle.run(
        config_file=str(root / "configs/inference.json"),
        dataset_dir=str(pair),
        output_dir=str(tmp_path / "a"),
        refine=False,
    )
    assert (
        cli(
            "register",
            pair / "fixed.nii.gz",
            pair / "moving.nii.gz",
            "--out",
            tmp_path / "b",
            "--network",
            name,
            "--norefine",
        )
        == 0
    )
    assert {path.name for path in (tmp_path / "a").iterdir()} == {path.name for path in (tmp_path / "b").iterdir()}
    by_bundle, by_command = (lungreg.load_result(tmp_path / name).forward.vectors for name in "ab")
    assert (by_bundle - by_command).abs().mean() < 1e-3


@NETWORKS
def test_the_zoos_checks_and_exports(tmp_path, monkeypatch, name):
    import onnxruntime

    monkeypatch.chdir(shutil.copytree(ROOT / "bundles" / name, tmp_path / name))
    monai.bundle.verify_net_in_out("network_def", device="cpu", **CONFIGS)
    monai.bundle.ckpt_export("network_def", filepath="models/model.ts", ckpt_file="models/model.pt", **CONFIGS)
    pair = torch.nn.functional.interpolate(torch.rand(1, 2, 8, 12, 8), scale_factor=4.0, mode="trilinear") ** 3
    torch.save(pair, "pair.pt")
    script = "import sys, torch; torch.save(torch.jit.load('models/model.ts').eval()(torch.load('pair.pt')), 'flow.pt')"
    run(sys.executable, "-c", f"{script}; assert 'lungreg' not in sys.modules and 'monai' not in sys.modules")
    with pytest.raises(torch.jit.Error, match="cannot take 32 x 40 x 32 voxels"):
        torch.jit.load("models/model.ts")(pair[:, :, :, :40])
    network = load_model(name).network.eval()
    eager = network(pair).detach()
    assert eager.abs().max() > 0.3 and torch.allclose(torch.load("flow.pt"), eager, atol=1e-4)
    if name == "cdidn_plus":  # ONNX unrolls every repeat, and so takes long over them all
        network.repeats = [1, 1, 1, 2]
        eager = network(pair).detach()
    torch.onnx.export(network, (pair,), "models/model.onnx", input_names=["pair"], opset_version=20, dynamo=False)
    (flow,) = onnxruntime.InferenceSession("models/model.onnx").run(None, {"pair": pair.numpy()})
    assert np.abs(flow - eager.numpy()).max() < 1e-3


@NETWORKS
def test_the_metadata_fits_the_real_schema(name):
    schema = data("zoo/meta_schema_20240725.json")
    monai.bundle.verify_metadata(str(ROOT / "bundles" / name / "configs/metadata.json"), filepath=str(schema))


@NETWORKS
@pytest.mark.parametrize("kind", ["train", "inference"])
def test_the_configs_have_the_keys_that_the_zoos_guide_asks_for(name, kind):
    config = str(ROOT / f"bundles/{name}/configs/{kind}.json")
    workflow = monai.bundle.create_workflow(config_file=config, workflow_type=kind)
    asked = {
        "train": ["train#handlers", "train#dataset#data", "validate#handlers", "validate#dataset#data", "optimizer"],
        "inference": ["dataset#data", "dataloader", "preprocessing", "postprocessing", "handlers"],
    }
    assert workflow.check_properties() == [] and all(key in workflow.parser for key in asked[kind])
    assert isinstance(workflow.parser.get_parsed_content("preprocessing"), Compose)


def test_a_bundle_never_loads_anothers_weights(tmp_path, pair, monkeypatch):
    other = shutil.copytree(ROOT / "bundles/dlung", tmp_path / "other")
    weights = {name: value / 2 for name, value in torch.load(other / "models/model.pt").items()}
    torch.save(weights, other / "models/model.pt")
    infer(ROOT / "bundles/dlung", tmp_path / "a", dataset_dir=str(pair))
    monkeypatch.chdir(ROOT / "bundles/dlung")

    config, quick = str(other / "configs/inference.json"), QUICK | {"dataset_dir": str(pair)}
    workflow = monai.bundle.create_workflow(
        config_file=config, workflow_type="infer", output_dir=str(tmp_path / "b"), **quick
    )
    workflow.evaluator.run()
    assert torch.equal(workflow.network_def.mean.weight, weights["mean.weight"])
    training = monai.bundle.create_workflow(config_file=str(other / "configs/train.json"))
    assert training.bundle_root == str(other)

    parser = monai.bundle.ConfigParser()
    parser.read_config(config)
    assert "Set bundle_root" in refusal(parser.get_parsed_content, "evaluator")
    loose = str(shutil.copy(config, tmp_path))
    assert "Set bundle_root" in refusal(monai.bundle.run, config_file=loose, output_dir=str(tmp_path / "c"), **quick)
    monai.bundle.run(config_file=loose, output_dir=str(tmp_path / "c"), bundle_root=str(other), **quick)
    assert torch.equal(*(lungreg.load_result(tmp_path / name).forward.vectors for name in "bc"))


def test_of_many_pairs_a_bad_one_stops_no_other(tmp_path, pair):
    (tmp_path / "cut.nii.gz").write_bytes((pair / "fixed.nii.gz").read_bytes()[:5000])
    good = f"{pair}/fixed.nii.gz,{pair}/moving.nii.gz"
    rows = [f"cut,cut.nii.gz,{pair}/moving.nii.gz,,", f"one,{good},,", f"taken,{good},,"]
    rows += [f"two,{good},{pair}/fixed_points.csv,{pair}/moving_points.csv"]
    (tmp_path / "pairs.csv").write_text("\n".join(["id,fixed,moving,fixed_points,moving_points", *rows]))
    (tmp_path / "out/taken").mkdir(parents=True)
    (tmp_path / "out/taken/mine.txt").touch()
    message = refusal(infer, ROOT / "bundles/dlung", tmp_path / "out", pairs=str(tmp_path / "pairs.csv"))
    assert "2 of 4 pairs" in message and "cut.nii.gz cannot be read" in message
    assert sorted(path.parent.name for path in tmp_path.glob("out/*/result.json")) == ["one", "two"]
    assert json.loads((tmp_path / "out/two/result.json").read_text())["landmarks"]["mean_mm"] < 2


def test_a_failed_verdict_and_a_fault_after_loading_stop_no_other(tmp_path, pair):
    scan = lungreg.read_scan(pair / "moving.nii.gz")
    write_image(tmp_path / "flipped.nii.gz", Image(scan.voxels[::-1].copy(), scan.grid))
    movings = {"bad": tmp_path / "flipped.nii.gz", "good": pair / "moving.nii.gz"}
    items = [{"fixed": pair / "fixed.nii.gz", "moving": movings[n], "out": tmp_path / n} for n in movings]
    with pytest.raises(SystemExit, match="3"):
        infer(ROOT / "bundles/dlung", tmp_path, **{"dataset#data": items})
    assert [lungreg.load_result(tmp_path / name).verdict == "failed" for name in movings] == [True, False]
    odd = {"dataset#data": items, "preprocessing#size": [70, 70, 70], "preprocessing#stride": 1, "overwrite": True}
    message = refusal(infer, ROOT / "bundles/dlung", tmp_path, **odd)
    assert "2 of 2 pairs" in message and "multiple of 16" in message


def test_a_step_changed_in_the_json_is_what_register_and_inference_run(tmp_path, pair):
    bundle = shutil.copytree(ROOT / "bundles/cdidn", tmp_path / "mine")
    config = json.loads((bundle / "configs/inference.json").read_text())
    steps = config["preprocessing"]["transforms"]
    steps[6] = {"_target_": "GaussianSmoothd", "keys": ["fixed", "moving"], "sigma": 1.0}
    config["preprocessing"] = {"_target_": "Compose", "transforms": steps}
    steps[3] |= {"spacing": [4, 4, 4], "size": [32, 32, 32], "stride": 16}
    (bundle / "configs/inference.json").write_text(json.dumps(config))
    infer(bundle, tmp_path / "out", dataset_dir=str(pair))
    scans, start = (pair / "fixed.nii.gz", pair / "moving.nii.gz"), points(pair / "fixed_points.csv")
    changed, shipped = (lungreg.register(*scans, network=n, refine=False, region="lungs") for n in (bundle, "cdidn"))
    by_bundle = lungreg.load_result(tmp_path / "out").forward.map_points(start)
    assert (
        gaps(by_bundle, changed.map_points(start)).max()
        < 0.01
        < 0.2
        < gaps(by_bundle, shipped.map_points(start)).mean()
    )


def test_a_bundle_tunes_only_a_process_of_its_own():
    config, before = str(ROOT / "bundles/dlung/configs/inference.json"), gc.get_freeze_count()
    monai.bundle.create_workflow(config_file=config, workflow_type="infer")
    assert gc.get_freeze_count() == before
    ask = "$print('frozen', __import__('gc').get_freeze_count() > 0)"
    assert "frozen True" in run(sys.executable, "-m", "monai.bundle", "run", "--config_file", config, "--run", ask)
