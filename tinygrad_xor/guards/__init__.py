"""What Python state a function relies on or changes: followed, known to be pure, or refused."""
