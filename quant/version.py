"""The release, for the package metadata too. Asking that at run time would take longer than some commands do."""

# Raise it whenever a job's bytes change, so that --resume never joins the work of two builds.
VERSION = "0.2.0"
