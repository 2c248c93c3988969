"""The mathematics: which values have derivatives, what those are, and their transposes."""
