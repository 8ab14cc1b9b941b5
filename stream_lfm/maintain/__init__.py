"""What an operator runs on a store: status, export, check, backup and restore."""
