"""Makes a backward program fast. Each rewrite keeps its gradients, apart from rounding."""
