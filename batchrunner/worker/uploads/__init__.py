"""The second source of replies: lines of a provider's batch. docs/batch-apis.md tells the story."""
