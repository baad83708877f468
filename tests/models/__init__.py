"""The examples, with their pretrained models. Those marked `large_model` run in `make test-models`."""
