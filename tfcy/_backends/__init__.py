"""What runs a plan. It may use `_ir` and all below that."""
