"""The passes that decide which thread holds each element of a tile."""

from . import access_rule, product_rule, slice_rules  # noqa: F401  (They register their rules.)
