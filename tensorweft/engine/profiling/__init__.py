"""Seeing what runs, and how long it takes.

profile   `tw.profile`, and the calls through which the engine and the backends report to it
calls     The timings of one kernel call
reports   A profile as a table and as a timeline
scopes    `tw.name_scope`
"""
