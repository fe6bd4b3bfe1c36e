"""The experiments of the papers that the models come from."""
