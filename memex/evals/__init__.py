"""Measurement and training, through the real engine or the real proxy.

*Evidence* is the text that a data set's publisher marks as holding an answer. An *arm* is one way to build a prompt.

- `harness`: the proxy on a port, a scripted upstream, providers' rules and costs
- `replay`: what a saved conversation's views cost and lose
- `recall`: whether evidence reaches the model
- `answers`, `long_horizon`: whether a model answers well from a view
- `training`: the learned selector and the keep score
- `bench`: speed and size
"""
