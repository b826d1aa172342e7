"""What the evaluations that call a model share: the endpoint or a command in its place, the arms and the report."""
