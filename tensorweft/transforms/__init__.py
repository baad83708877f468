"""Functions from functions to functions. Each is an interpreter in front of the engine."""
