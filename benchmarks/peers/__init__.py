"""The same workloads on tensorweft and on its peers, natively and in a browser."""
