"""Planning moves that lower the cost of where work runs, and starting them."""
