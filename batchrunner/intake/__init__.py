"""From rows to jobs: sources, templates, settings, conflicts and estimates."""
