"""What stands behind the names that `batchrunner` exports."""
