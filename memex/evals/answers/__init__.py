"""The evaluations that call a model, and what they share: the endpoint, the arms and the report.

A request that meets a rate limit or a server error gets five attempts. No sampling field is sent unless `--param` gives
it.

`fidelity` checks four things about each view:
- Order: the tail is an unbroken run that ends in the newest message, and what is kept or quoted is in order.
- Roles: each message and quote has the role that it was sent with.
- Pairing: the view breaks no provider's rule that the history obeys.
- Text: everything is verbatim, a receipt names a page that holds the original, and the export equals the history.

`qa` scores an answer by its word F1, and by whether it contains the reference. Its *decoy* arm keeps the real tail but
replaces everything earlier with as many tokens of other conversations. Questions without evidence labels or an answer
are left out.

`quality` has a past request's own model answer under each view, in the request's own API and without the memory tools.
A call to one of the client's tools counts as the answer, and is not run. If a history is too long for the judge, it
reads the newest pages and what either view recalled or held. An answer wins only if it wins in both orders. The control
judges two answers under the served view, and should come out at 50%. A win rate counts a tie as half, and has a 95%
Wilson interval.
"""
