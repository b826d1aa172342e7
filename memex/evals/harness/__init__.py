"""What measurements and tests stand on: the real proxy on a port, a scripted upstream, rules and costs."""
