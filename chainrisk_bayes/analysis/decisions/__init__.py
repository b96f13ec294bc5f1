"""Questions that turn a posterior into a decision: gates, designs, stress, sensitivity and what to measure."""
