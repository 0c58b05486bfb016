"""From a tensorcircuit function to gates, to fused steps, to compiled JAX."""
