"""The chances of the events that stand for an agent's calls, which come from its Markov chain."""
