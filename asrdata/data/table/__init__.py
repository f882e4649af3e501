"""A corpus as columns, from which any row can be fetched by its number."""
