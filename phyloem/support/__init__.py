"""Branch support values, and tests among candidate trees."""
