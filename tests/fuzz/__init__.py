"""Random programs, compared between the simulator and the compiler. See docs/testing.md."""
