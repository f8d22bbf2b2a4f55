import re

import pytest
from PIL import Image

from quicksplat_ns.cli.main import main
from quicksplat_ns.mesh import read_mesh, read_truth, score_mesh
from quicksplat_ns.training.config import TrainingConfig


@pytest.fixture
def quicksplat(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def quicksplat(*words):
        monkeypatch.setattr("sys.argv", ["quicksplat", *words])
        main()

    return quicksplat


def test_the_demo_prints_the_score_of_the_mesh_that_it_writes(quicksplat, monkeypatch, capsys):
    for name, value in {"PHOTOS": 16, "WIDTH": 96, "HEIGHT": 72}.items():
        monkeypatch.setattr(f"quicksplat_ns.cli.demo.{name}", value)
    quicksplat("demo")
    printed = capsys.readouterr().out
    mesh = read_mesh(re.search("Mesh: (.*)", printed)[1])
    score = score_mesh(mesh, *read_truth("outputs/demo/room"))["f_5cm"]
    assert float(re.search(r"F-score at 5 cm\D*([\d.]+)", printed)[1]) == pytest.approx(
        score, abs=0.01
    )
    assert score > 0.3
    assert Image.open(re.search("Picture: (.*)", printed)[1]).entropy() > 1


def test_train_passes_its_options_on(quicksplat, monkeypatch):
    given = []
    monkeypatch.setattr("quicksplat_ns.training.train", given.append)
    quicksplat("train", "--seed", "7")
    assert given == [TrainingConfig(seed=7)]


def test_export_names_a_missing_run(quicksplat):
    with pytest.raises(SystemExit, match=r"Error: nowhere\.yml is not a file"):
        quicksplat("export", "--load-config", "nowhere.yml", "--output-dir", "exports")
