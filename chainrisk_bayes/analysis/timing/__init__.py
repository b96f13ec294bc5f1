"""How long runs take, and how soon a circuit breaker trips."""
