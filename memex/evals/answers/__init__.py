"""What the evaluations that call a model share: the endpoint or a command in its place, the arms and the report.

Rate limits and server errors get five attempts. No sampling field is sent unless `--param` gives it.

`fidelity` checks four things. Order: the tail is an unbroken run that ends in the newest message, and what is kept or
quoted is in order. Roles: each message and quote has the role that it was sent with. Pairing: the view breaks no
provider's rule that the history keeps. Text: all is verbatim, a receipt names a page that holds the original, and the
export equals the history.

`qa` scores an answer by word F1, and by whether it contains the reference. Its decoy is the real tail behind as many
tokens of other conversations. Questions without evidence labels or an answer are left out.

`quality` has the request's own model answer under each view, in the request's own API and without the memory tools. A
call to one of the client's tools counts as the answer, and is not run. Of a history that is too long, the judge reads
the newest pages and what either view recalled or held. An answer wins only if it wins in both orders. The control
judges two answers under the served view, and should come out at 50%. A win rate counts a tie as half, and has a 95%
Wilson interval.
"""
