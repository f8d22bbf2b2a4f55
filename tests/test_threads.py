import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch

from quicksplat_ns.threads import threaded

DIGEST = """
import hashlib
from quicksplat_ns.priors.control import disks_on_surface
from quicksplat_ns.render import Disks, render
from quicksplat_ns.rooms import generate_room
from quicksplat_ns.stereo import estimate_depth

room = generate_room(0, views=6, width=64, height=48)
views, truth = room.capture.views, room.truth
surface = truth.cameras.unproject(truth.depth), room.normals, views.photos / 255
disks = disks_on_surface(*(part[truth.depth > 0] for part in surface))
leaves = [tensor.requires_grad_() for tensor in disks.tensors()]
images = vars(render(Disks(*leaves), views.cameras)).values()
sum(image.square().sum() for image in images).backward()
fine = estimate_depth(views, room.capture.points).fine
for tensor in fine.depth, fine.confidence, *images, *(leaf.grad for leaf in leaves):
    print(hashlib.sha256(tensor.detach().numpy().tobytes()).hexdigest())
"""


def test_the_run_that_compiles_the_kernels_gets_what_later_runs_get(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "2"}
    first, later = (
        subprocess.check_output([sys.executable, "-c", DIGEST], env=environment) for _ in range(2)
    )
    assert list(tmp_path.rglob("*.nbc"))
    assert first.split() == later.split()


@threaded()
def _sign(thread, threads, values):
    if len(values) <= thread:
        raise IndexError
    values[thread::threads] = thread + 1


def test_each_thread_does_its_part_and_a_fault_in_any_is_raised(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    _sign(values := torch.zeros(5))
    assert values.tolist() == [1, 2, 3, 1, 2]
    with pytest.raises(IndexError):
        _sign(torch.zeros(2))


def test_arguments_are_freed_without_the_collector():
    _sign(np.zeros(99))
    gc.disable()
    try:
        _sign(values := np.zeros(99))
        left = weakref.ref(values)
        del values
        assert left() is None
    finally:
        gc.enable()


def test_a_kernel_keeps_to_the_number_of_threads_that_the_user_set():
    program = (
        "import numba, torch; from quicksplat_ns.rooms import generate_room;"
        "generate_room(0, views=2, width=32, height=24);"
        "print(torch.get_num_threads(), numba.get_num_threads())"
    )
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "4"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"1 1\n"
