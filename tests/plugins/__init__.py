"""Third parties' kernels and backends, and the kit that tests them."""
