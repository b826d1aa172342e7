"""What Memex adds to a request, beside LiteLLM's proxy and a bare relay. Every server is a process of its own."""
