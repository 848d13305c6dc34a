"""The exceptions."""


class Error(Exception):
    """The job could not be done."""


class Unavailable(Error):
    """This machine or user lacks something, such as `sdt-trace` or the right to attach."""


class Incomplete(Error):
    """Hits may be missing, or a value could not be read."""
