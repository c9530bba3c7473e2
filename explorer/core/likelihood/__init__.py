"""The Markov chain, its variational bound, and estimators of the log-likelihood."""
