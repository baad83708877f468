"""Branches and loops. They are plain Python where they can be, and else routines over traced graphs.

A routine's rule for a transform is the same construct again, around the transformed graphs.
"""
