"""Generated rooms with their truth, for training, the demo, tests and benchmarks."""

from quicksplat_ns.rooms.files import save_room
from quicksplat_ns.rooms.flaws import Flaws
from quicksplat_ns.rooms.paths import PathKind
from quicksplat_ns.rooms.room import Room, generate_room
from quicksplat_ns.rooms.twists import Twists

__all__ = ["Flaws", "PathKind", "Room", "Twists", "generate_room", "save_room"]
