"""QuickSplat: posed photos of a room to a mesh."""
