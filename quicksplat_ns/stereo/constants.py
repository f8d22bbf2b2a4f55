"""Numbers that the two forms of a kernel must share."""

# Matching. Brightness runs from -128 to 127.
GREY_STEPS = 128  # packed photos hold brightness in these fractions of a level
HIDDEN = 1e9  # brightness of what is masked or out of view: it swamps any window that it enters
WINDOW_PIXELS = 36  # 3x3 cells of 2x2 pixels
NOISE_VARIANCE = 1.0  # windows that vary less than this are alike in being plain
UNSEEN_COST = 0.6  # between a match (0) and unrelated windows (1)

# Agreement, in units of its tolerance.
CONFLICT_GAP = 3.0
FULL_PARALLAX = 0.08  # baseline over depth from which a view counts as a whole witness
