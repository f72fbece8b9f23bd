"""The audit records that agents keep about their own work: their schema, and their writer."""

# Names another folder than ~/ai-brain, for the reader and the writer alike.
FOLDER_VARIABLE = "OTEL_BRIDGE_LEDGER_DIR"
