"""What the views say about a point."""

from quicksplat_ns.evidence.votes import Votes, ask

__all__ = ["Votes", "ask"]
