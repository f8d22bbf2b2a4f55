"""One disk seen by one camera. See `formulas` for the rules that this code keeps to.

A disk is (position, quaternion, scales, opacity, colour) and a camera is (world_to_camera row by
row, intrinsics). The point (u, v) of a disk, in standard deviations, lies at depth z (1 + s . uv)
and at J uv / (1 + s . uv) pixels from the image of its centre. The pair's record is

    0-1 centre in pixels | 2-5 inverse of J | 6-7 slope s | 8 z | 9 log opacity
    10-12 colour | 13-15 normal, in the camera's frame and facing it

Measuring from the centre keeps float32 exact enough for small disks far from the image's origin.
"""

import math

from quicksplat_ns.render.formulas import LOW_PASS, MIN_ALPHA, NEAR, TILE_SIDE, Real, Reals, ops

LOG_MIN_ALPHA = math.log(MIN_ALPHA)
MAX_REACH = math.sqrt(-2 * LOG_MIN_ALPHA)  # standard deviations at which an opaque disk fades out
MAX_BLOB = MAX_REACH / math.sqrt(LOW_PASS)  # the same for its blob, in pixels
MIN_WIDTH = 1e-3  # pixels; a thinner disk is edge-on, and only its blob is drawn
EDGE_ON = 1e6  # an inverse of J that no pixel's ray can hit
MIN_CLOSURE = 1e-3  # below this a disk's outline is no ellipse: it reaches behind the camera
TINY = 1e-20


def dot(a: Reals, b: Reals) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def times(a: Reals, factor: Real) -> Reals:
    return a[0] * factor, a[1] * factor, a[2] * factor


def turn(pose: Reals, a: Reals) -> Reals:
    return (
        pose[0] * a[0] + pose[1] * a[1] + pose[2] * a[2],
        pose[4] * a[0] + pose[5] * a[1] + pose[6] * a[2],
        pose[8] * a[0] + pose[9] * a[1] + pose[10] * a[2],
    )


def turn_back(pose: Reals, a: Reals) -> Reals:
    return (
        pose[0] * a[0] + pose[4] * a[1] + pose[8] * a[2],
        pose[1] * a[0] + pose[5] * a[1] + pose[9] * a[2],
        pose[2] * a[0] + pose[6] * a[1] + pose[10] * a[2],
    )


def to_camera(pose: Reals, position: Reals) -> Reals:
    x, y, z = turn(pose, position)
    return x + pose[3], y + pose[7], z + pose[11]


def axes(quaternion: Reals) -> Reals:
    """t_u, t_v and the normal; then the unit quaternion, and the factor that made it so."""
    w, x, y, z = quaternion
    unit = 1.0 / ops.sqrt(w * w + x * x + y * y + z * z + TINY)
    w, x, y, z = w * unit, x * unit, y * unit, z * unit
    t_u = 1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y + w * z), 2.0 * (x * z - w * y)
    t_v = 2.0 * (x * y - w * z), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z + w * x)
    normal = 2.0 * (x * z + w * y), 2.0 * (y * z - w * x), 1.0 - 2.0 * (x * x + y * y)
    return t_u, t_v, normal, (w, x, y, z), unit


def axes_backward(quaternion: Reals, unit: Real, u: Reals, v: Reals, n: Reals) -> Reals:
    """The raw quaternion's gradient, from those of the three axes."""
    w, x, y, z = quaternion
    g_w = x * (v[2] - n[1]) + y * (n[0] - u[2]) + z * (u[1] - v[0])
    g_x = w * (v[2] - n[1]) + y * (u[1] + v[0]) + z * (n[0] + u[2]) - 2.0 * x * (v[1] + n[2])
    g_y = w * (n[0] - u[2]) + x * (u[1] + v[0]) + z * (v[2] + n[1]) - 2.0 * y * (u[0] + n[2])
    g_z = w * (u[1] - v[0]) + x * (n[0] + u[2]) + y * (v[2] + n[1]) - 2.0 * z * (u[0] + v[1])
    along, f = w * g_w + x * g_x + y * g_y + z * g_z, 2.0 * unit
    return (
        f * (g_w - along * w),
        f * (g_x - along * x),
        f * (g_y - along * y),
        f * (g_z - along * z),
    )


def within_sides(x: Real, z: Real, radius: Real, focal: Real, centre: Real, size: Real) -> Real:
    """Whether a ball may show between two opposite edges of the image."""
    middle, half = 0.5 * size - centre, 0.5 * size + MAX_BLOB
    return ops.abs(focal * x - middle * z) < half * z + radius * (focal + ops.abs(middle) + half)


def in_view(
    position: Reals, scales: Reals, opacity: Real, camera: Reals, size: Reals, far: Real
) -> Real:
    """A cheap test that errs towards yes."""
    pose, lens = camera
    x, y, z = to_camera(pose, position)
    radius = MAX_REACH * ops.maximum(ops.abs(scales[0]), ops.abs(scales[1]))
    across = within_sides(x, z, radius, lens[0], lens[2], size[0])
    down = within_sides(y, z, radius, lens[1], lens[3], size[1])
    return (z > NEAR) & (z < far) & (opacity > MIN_ALPHA) & across & down


def image_of_axis(axis: Reals, x: Real, y: Real, lens: Reals) -> Reals:
    """A column of J and its slope, for an axis in units of the depth, on the ray (x, y, 1)."""
    return lens[0] * (axis[0] - x * axis[2]), lens[1] * (axis[1] - y * axis[2]), axis[2]


def tile_span(centre: Real, j: Reals, slope: Reals, reach: Real, size: Real) -> Reals:
    """The first tile and the number of tiles that a disk covers, along one axis of the image."""
    squared = reach * reach
    closure = 1.0 - squared * (slope[0] * slope[0] + slope[1] * slope[1])
    factor = squared / ops.maximum(closure, MIN_CLOSURE)
    shift = -factor * (j[0] * slope[0] + j[1] * slope[1])
    half = ops.sqrt(shift * shift + factor * (j[0] * j[0] + j[1] * j[1]))
    half = ops.where(closure > MIN_CLOSURE, half, 1.0 / TINY)
    blob = reach * (MAX_BLOB / MAX_REACH)
    first = ops.maximum(ops.floor(centre + ops.minimum(shift - half, -blob) + 0.5), 0.0)
    last = ops.minimum(ops.floor(centre + ops.maximum(shift + half, blob) - 0.5), size - 1.0)
    tile = ops.floor(ops.minimum(first, size) / TILE_SIDE)
    return tile, ops.where(first <= last, ops.floor(last / TILE_SIDE) - tile + 1.0, 0.0)


def project(disk: Reals, camera: Reals, size: Reals) -> Reals:
    """The pair's record, and its box of tiles: first column, first row, columns, rows."""
    position, quaternion, scales, opacity, colour = disk
    pose, lens = camera
    centre = to_camera(pose, position)
    near = 1.0 / centre[2]
    x, y = centre[0] * near, centre[1] * near
    t_u, t_v, normal, _unit_quaternion, _unit = axes(quaternion)
    j00, j10, s_u = image_of_axis(times(turn(pose, t_u), scales[0] * near), x, y, lens)
    j01, j11, s_v = image_of_axis(times(turn(pose, t_v), scales[1] * near), x, y, lens)
    n = turn(pose, normal)
    n = times(n, ops.where(dot(n, centre) > 0.0, -1.0, 1.0))

    area = j00 * j11 - j01 * j10
    wide = ops.abs(area) > MIN_WIDTH * ops.sqrt(j00 * j00 + j01 * j01 + j10 * j10 + j11 * j11)
    per_area = ops.where(wide, 1.0 / ops.where(wide, area, 1.0), 0.0)
    thin = ops.where(wide, 0.0, EDGE_ON)
    pixel_x, pixel_y, log_opacity = lens[0] * x + lens[2], lens[1] * y + lens[3], ops.log(opacity)
    record = (
        pixel_x, pixel_y,
        j11 * per_area + thin, -j01 * per_area, -j10 * per_area, j00 * per_area + thin,
        ops.where(wide, s_u, 0.0), ops.where(wide, s_v, 0.0), centre[2], log_opacity,
        colour[0], colour[1], colour[2], n[0], n[1], n[2],
    )  # fmt: skip

    reach = ops.sqrt(ops.maximum(2.0 * (log_opacity - LOG_MIN_ALPHA), 0.0))
    left, columns = tile_span(pixel_x, (j00, j01), (s_u, s_v), reach, size[0])
    top, rows = tile_span(pixel_y, (j10, j11), (s_u, s_v), reach, size[1])
    return record, (left, top, columns, rows)


def touches(record: Reals, column: Real, row: Real) -> Real:
    """Whether a disk may show in a tile of its box. About a box's corners it does not."""
    half = 0.5 * (TILE_SIDE - 1.0)
    dx, dy = (column + 0.5) * TILE_SIDE - record[0], (row + 0.5) * TILE_SIDE - record[1]
    squared = ops.maximum(2.0 * (record[9] - LOG_MIN_ALPHA), 0.0)
    gap_x, gap_y = ops.maximum(ops.abs(dx) - half, 0.0), ops.maximum(ops.abs(dy) - half, 0.0)
    blob = LOW_PASS * (gap_x * gap_x + gap_y * gap_y) <= squared

    # The outline's tangent, on the side of the tile's centre, is a line in the image too.
    reach = ops.sqrt(squared)
    u, v = record[2] * dx + record[3] * dy, record[4] * dx + record[5] * dy
    unit = 1.0 / ops.sqrt(u * u + v * v + TINY)
    a, b = u * unit + reach * record[6], v * unit + reach * record[7]
    slack = ops.abs(a * record[2] + b * record[4]) + ops.abs(a * record[3] + b * record[5])
    return blob | (a * u + b * v - half * slack <= reach)


def project_backward(disk: Reals, camera: Reals, record: Reals, g: Reals) -> Reals:
    """Gradients of the disk's 13 numbers and the pose's 12, from `g`, that of their record."""
    position, quaternion, scales, opacity, _colour = disk
    pose, lens = camera
    centre = to_camera(pose, position)
    near = 1.0 / centre[2]
    x, y = centre[0] * near, centre[1] * near
    t_u, t_v, normal, unit_quaternion, unit = axes(quaternion)

    # With A the inverse of J, the gradient of J is -A' g A'.
    live = ops.where(record[2] == EDGE_ON, 0.0, 1.0)
    a00, a01, a10, a11 = record[2] * live, record[3], record[4], record[5] * live
    m00, m01 = a00 * g[2] + a10 * g[4], a00 * g[3] + a10 * g[5]
    m10, m11 = a01 * g[2] + a11 * g[4], a01 * g[3] + a11 * g[5]
    ux, uy = -lens[0] * (m00 * a00 + m01 * a01), -lens[1] * (m10 * a00 + m11 * a01)
    vx, vy = -lens[0] * (m00 * a10 + m01 * a11), -lens[1] * (m10 * a10 + m11 * a11)
    uz, vz = g[6] * live - x * ux - y * uy, g[7] * live - x * vx - y * vy
    g_u, g_v = turn_back(pose, (ux, uy, uz)), turn_back(pose, (vx, vy, vz))
    g_scales = dot(g_u, t_u) * near, dot(g_v, t_v) * near

    g_x = lens[0] * g[0] - ux * record[6] - vx * record[7]
    g_y = lens[1] * g[1] - uy * record[6] - vy * record[7]
    g_z = g[8] - near * (g_x * x + g_y * y + g_scales[0] * scales[0] + g_scales[1] * scales[1])
    g_centre = g_x * near, g_y * near, g_z
    facing = dot(turn(pose, normal), (record[13], record[14], record[15]))
    g_n = times((g[13], g[14], g[15]), ops.where(facing < 0.0, -1.0, 1.0))

    size_u, size_v = scales[0] * near, scales[1] * near
    g_quaternion = axes_backward(
        unit_quaternion, unit, times(g_u, size_u), times(g_v, size_v), turn_back(pose, g_n)
    )
    g_rest = g[9] / opacity, g[10], g[11], g[12]
    g_disk = turn_back(pose, g_centre) + g_quaternion + g_scales + g_rest

    world = times(t_u, size_u), times(t_v, size_v), normal, position
    g_pose = (
        pose_row(world, ux, vx, g_n[0], g_centre[0])
        + pose_row(world, uy, vy, g_n[1], g_centre[1])
        + pose_row(world, uz, vz, g_n[2], g_centre[2])
    )
    return g_disk, g_pose


def pose_row(world: Reals, g_u: Real, g_v: Real, g_n: Real, g_centre: Real) -> Reals:
    """A row of the pose's gradient, from one coordinate of those of the vectors that it moved."""
    u, v, n, position = world
    return (
        g_u * u[0] + g_v * v[0] + g_n * n[0] + g_centre * position[0],
        g_u * u[1] + g_v * v[1] + g_n * n[1] + g_centre * position[1],
        g_u * u[2] + g_v * v[2] + g_n * n[2] + g_centre * position[2],
        g_centre,
    )
