"""`memex train`: from labels to a model, and the rule that decides whether it is used. Needs the extra `train`.

A data set's evidence and a person's label weigh 1, a page that the model opened 0.7, and a judge's page label 0.5. A
pair with a winner shares its source's weight among the pages that only one view held, if they are at most 20. A
question counts once it has a useful page in its own session.

The *utility model* corrects `hybrid`'s score for each candidate. It is pulled toward zero, so few labels change little,
and three folds choose that pull and its size: linear, or 8 hidden units. The *assembler* estimates each page's share of
the evidence, and buys pages while that share per token is over a price. The price is the highest at which recall stays
at the current selector's less the tolerance, or with `--goal recall` the highest that costs nothing. The gate, and the
rule that the plainest matches always get in, stay those of `hybrid`.

Conversations are held out by a hash of their names, with their branches together. Intervals resample conversations,
then questions. With a tolerance of T points, a model is promoted only if:

- at least 30 questions in 3 conversations are held out;
- no source and no test set has a whole interval under -T; and
- either the whole interval of the gain is over 0, for at most 5% more tokens, or it saves 10% of the tokens with a gain
  of at least -T and an interval that stays over -T - 2.

A keep score is written only if it beats both a plain rule and the score in use. The salience encoder (`salience`,
`encoder`) needs the extra `salience`. As a reranker it is promoted by the rule above. As the pager's scorer it is
promoted if, on as many held-out moments and runs, the whole interval of its gain in needed text that is kept is over 0.

`shipped` fits the weights in the source tree, with `fit_ranking` and `fit_gate`, on the turns that `occasions` makes
of public sets and of `planting`'s generated ones.
"""
