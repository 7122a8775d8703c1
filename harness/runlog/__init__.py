"""Reading and writing runs, with their leases, budgets, messages and evidence."""
