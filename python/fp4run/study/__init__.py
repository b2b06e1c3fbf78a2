"""The commands that run a whole model: capture, evaluate and quantize."""
