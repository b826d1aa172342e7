"""`memex train`: from labels to a model, and the rule that decides whether it is used. Needs the extra `train`."""
