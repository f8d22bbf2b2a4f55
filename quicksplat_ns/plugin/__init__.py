"""The method inside Nerfstudio.

Every `ns-` command imports `configs`, `patches`, `export` and `console`, whichever method it runs.
So those four import the rest late.
"""
