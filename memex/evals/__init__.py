"""Measurement: replays, evaluations and benchmarks, run through the real proxy. Imports anything but `cli`."""
