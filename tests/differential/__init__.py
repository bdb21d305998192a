"""Small simulated studies, each fitted by the product and by slow dense code, which must agree.

`test_differential.py` runs a few seeds of each of the `families`, and `benchmarks/differential.py` runs many.

| modules | job |
|---|---|
| `drawing`, `combinations` | the options that a draw has, and those that do not go together |
| `tables`, `panels`, `tracks`, `places`, `logs`, `choices`, `networks` | each draws a world, and its options |
| `studies`, `sampling` | draw a model and its episodes in any of those |
| `worlds`, `dense`, `tabular`, `routes`, `populations`, `objective` | the dense mathematics |
| `likelihoods`, `uncertainty`, `effects` | the checks of a fit by likelihood |
| `contests`, `margins` | the draws and the checks of the margin methods |
| `extremes` | plain studies that are hard to solve |

A draw is "converged" if its likelihood, optimum and errors all agree, and then its saved model's score and what-if.
It is "likelihood only" where dense code has no optimum to compare: with estimated dynamics, a learned distribution of
gaps, switching by state, a neural reward, or a tabular one under kinds, intentions or a posterior.
"""
