"""Differentiation, from IR to IR. docs/architecture.md has a map of these files.

The method is that of "You Only Linearize Once" (Radul et al., 2023). Only forward derivatives are
written down. `linearize` applies them, and so gives each *primal* value a *tangent*, which is the
program that `jvp` runs. The statements that compute tangents are linear in them, so `transpose` can
run those backwards, with a rule for each of the few linear operations. What flows backwards is a
*cotangent*, and the result is the program that `vjp` runs.

    kernel               linearized                     transposed
    a = load(x, i)       a = load(x, i)                 a = load(x, i)
                         da = load(x.gradient, i)       b = exp(a)
    b = exp(a)           b = exp(a)                     cb = load(y.gradient, i)
                         db = mul(b, da)                ca = mul(b, cb)
    store(y, i, b)       store(y, i, b)                 add_to_tile(x.gradient, i, ca)
                         store(y.gradient, i, db)

Tangents and cotangents are float32, or float64 beside a float64 value. None stands for zero. In
this package a *lane* is one position in a tile, whichever thread will hold it.
"""
