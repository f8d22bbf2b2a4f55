"""The learned part of the method: the scaffold, the three networks and their weights."""

from quicksplat_ns.priors.files import load_priors
from quicksplat_ns.priors.networks import Architecture, Priors

__all__ = ["Architecture", "Priors", "load_priors"]
