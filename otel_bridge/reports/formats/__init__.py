"""A report, or one trace, in each output format."""
