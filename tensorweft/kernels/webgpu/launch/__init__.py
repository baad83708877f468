"""From a program and its arrays to dispatches."""
