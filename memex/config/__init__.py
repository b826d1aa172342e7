"""The settings. This is the only package that reads the environment.

A *policy* says how a tenant's requests are paged. A *spec* says what is known of a model.

- `loader`: from files, flags and the environment to one `Config`, by way of `document` and `text`
- `schema`: the file's shape, with its sections in `upstreams`, `keep`, `recall`, `limits`, `storage` and `traces`
- `links`: what the server does differently for one client of `memex run` or `memex setup`
- `model_specs`: each model's limits, prices and quirks. `model_names` and `model_table` find and write its prices
- `fields`: types that accept values as people write them
"""
