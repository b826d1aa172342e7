"""What the evaluations that call a model share: the endpoint, the arms and the report."""
