"""Settings: schema, loader, model profiles and the starter file. The only package that reads the environment."""
