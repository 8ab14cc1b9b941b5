"""Full ALS: builds a new generation beside the live one, and switches to it."""
