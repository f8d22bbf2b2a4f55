"""The `quicksplat` command: what Nerfstudio has no command for."""
