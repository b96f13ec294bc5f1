"""Where the gates go: the cheapest placement of checks that meets a target, or the safest within a budget."""
