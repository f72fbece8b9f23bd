"""The errors that reach a caller. Bad logs and failed deliveries are in the summary instead."""


class BridgeError(Exception):
    """Raised when a run cannot go on. The message says why, and what to do."""


class SettingsError(BridgeError, ValueError):
    """Raised for a wrong option, variable or config file, before anything is read or sent."""


class LedgerError(BridgeError):
    """Raised when a ledger is damaged, is from a newer version, or cannot be written."""
