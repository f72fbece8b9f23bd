"""The errors that reach a caller. Bad logs and failed deliveries are in the summary instead."""

INTERNAL_ERROR = "internal error"
# launchd starts a service again after any exit code but 0, which would not mend wrong settings.
# With this variable set, they end the program with 0.
UNDER_LAUNCHD = "OTEL_BRIDGE_UNDER_LAUNCHD"


class BridgeError(Exception):
    """Raised when a run cannot go on. The message says why, and what to do."""


class SettingsError(BridgeError, ValueError):
    """Raised for a wrong option, variable or config file, before anything is read or sent."""


class LedgerError(BridgeError):
    """Raised when a ledger is damaged, is from a newer version, or cannot be written."""


class QueryError(BridgeError):
    """Raised when a backend's query address cannot be read."""


class HistoryError(BridgeError):
    """Raised when the history cannot be used."""


class NewerHistoryError(HistoryError):
    """Raised when the history is from a newer version."""


class DamagedHistoryError(HistoryError):
    """Raised when the history cannot be read as it was written."""


def internal_error(error: Exception) -> str:
    """Name a fault of ours by its place, as its text could quote a log."""
    from pathlib import Path
    from traceback import extract_tb

    frame = extract_tb(error.__traceback__)[-1]
    return (
        f"{INTERNAL_ERROR} ({type(error).__name__} at {Path(frame.filename).name}:{frame.lineno})"
    )
