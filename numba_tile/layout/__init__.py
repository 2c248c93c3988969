"""The layout algebra: where each element of a tile is, as a linear map over GF(2)."""
