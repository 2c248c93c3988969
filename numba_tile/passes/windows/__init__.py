"""The passes that let all the slices of a tile share one trip through shared memory."""
