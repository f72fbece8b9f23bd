"""From the model to spans, metrics and logs."""
