"""The models that search runs: the `encoder`, its `rough` form, their vectors (`embedding`), and `learned` rankers."""
