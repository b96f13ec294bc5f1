"""Two results compared on their own evidence, task by task where they can be, and the gate on that."""
