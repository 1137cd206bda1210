"""The exceptions: one class for each kind of status, which is also the built-in that fits."""


class Error(RuntimeError):
    """Any failure of Tenon. The message is the library's reason."""


class ArgumentError(Error, ValueError):
    """A value, shape, type, name or device that does not fit."""


class BadIndexError(Error, IndexError, ValueError):
    """An index, token or label in the data was out of range."""


class BadFileError(Error, ValueError):
    """A file's content is wrong."""


class MissingFileError(Error, FileNotFoundError):
    """A file does not exist."""


class FileError(Error, OSError):
    """The system could not read or write a file."""


class UnsupportedError(Error, NotImplementedError):
    """Tenon, or every device in the list, lacks an op or a type."""


class OutOfMemoryError(Error, MemoryError):
    """A device or the host ran out of memory. Smaller work still runs."""


class DeviceError(Error):
    """A kernel could not be launched, or the device was lost."""
