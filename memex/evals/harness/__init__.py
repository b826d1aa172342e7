"""The fixtures of measurements and tests: the real proxy on a port, a scripted upstream, rules and costs."""
