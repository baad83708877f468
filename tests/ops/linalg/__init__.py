"""Matrix products, and the products that are lowered to them."""
