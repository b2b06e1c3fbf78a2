"""4-bit inference layers. `fp4run.nn` has the PyTorch modules."""
