"""The core operations, which are all that the compiler knows. The API is written on top of them."""
