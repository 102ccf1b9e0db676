"""The release, for the package metadata too. Asking that at run time would take longer than some commands do."""

VERSION = "0.1.0"
