"""Job files in, exports out."""
