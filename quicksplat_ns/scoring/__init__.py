"""Scores of runs and meshes: `quicksplat eval` and `quicksplat compare`."""
