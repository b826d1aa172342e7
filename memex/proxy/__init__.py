"""HTTP: routes, keys, dialects, upstreams and the tool loop. It acts on what `policies` decides."""
