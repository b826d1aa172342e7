"""Evidence recall on public data sets, through the real proxy and beside baselines.

Each question is sent behind its whole history, with no tools. The score counts the evidence's text in runs of eight
words, and the baselines fill the same budget with whole turns. With no data set, 20 facts are planted in each of three
generated conversations, and asked for at a window of 8,000, those of the English chat also in five other languages.
The held-out facts, of which there are 60, are each asked for in two ways. The gate is measured at that window too.

- `datasets`, `planted`: labelled conversations, published and generated
- `stage`: the proxy, set up for asking questions
- `evidence`, `by_turn`, `generated`: the measurements, which `scoring` scores
"""
