"""Random choices. Python's generator is quick for single numbers, and alike on every machine."""

import math
import random


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def spread(self, reach: float) -> float:
        return reach * (2 * self.random() - 1)

    def scale(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return low * (high / low) ** self.random()

    def angle(self) -> float:
        return self.spread(math.pi)

    def side(self) -> int:
        return 1 if self.chance(0.5) else -1
