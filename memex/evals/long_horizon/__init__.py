"""Facts planted early in a long generated chat, and asked for at its end."""
