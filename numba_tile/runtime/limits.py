"""What a launch may ask for."""

GRID_LIMITS = (2**31 - 1, 65535, 65535)
MOST_PERSISTENT_BLOCKS = 2**31 - 1  # A persistent kernel numbers its blocks in 32 bits.
