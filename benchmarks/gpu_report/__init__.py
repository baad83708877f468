"""`make gpu-report`: whether tensorweft is right on this GPU, and how fast beside PyTorch. It needs no network."""
