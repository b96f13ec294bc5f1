Ticket: case
Verdict: outcome
