"""Executing a run: decide the next step, act, and record the outcome."""
