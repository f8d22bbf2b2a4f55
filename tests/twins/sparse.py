"""Sparse convolutions as torch's dense ones, on a grid that is zero where there is no voxel."""

import torch.nn.functional as F

SIDE = 16  # coordinates lie in -SIDE / 2 .. SIDE / 2


def _dense(voxels, features, side):
    grid = features.new_zeros(side, side, side, features.shape[1])
    grid = grid.index_put(tuple((voxels.coordinates + side // 2).T), features)
    return grid.permute(3, 0, 1, 2)[None]


def _read(voxels, grid):
    return grid[0].permute(1, 2, 3, 0)[tuple((voxels.coordinates + grid.shape[-1] // 2).T)]


def within(source, target, features, weight, bias):
    kernel = weight.unflatten(0, (3, 3, 3)).permute(4, 3, 0, 1, 2)
    return _read(target, F.conv3d(_dense(source, features, SIDE), kernel, bias, padding=1))


def down(source, target, features, weight, bias):
    kernel = weight.unflatten(0, (2, 2, 2)).permute(4, 3, 0, 1, 2)
    return _read(target, F.conv3d(_dense(source, features, SIDE), kernel, bias, stride=2))


def up(source, target, features, weight, bias):
    kernel = weight.unflatten(0, (2, 2, 2)).permute(3, 4, 0, 1, 2)
    grid = _dense(source, features, SIDE // 2)
    return _read(target, F.conv_transpose3d(grid, kernel, bias, stride=2))
