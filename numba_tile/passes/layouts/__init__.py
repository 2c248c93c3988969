"""The passes that decide which thread holds each element of a tile."""

# Importing a module registers its rules.
from . import access_rule, product_rule, rows_rule, slice_rules, tally_rule  # noqa: F401
