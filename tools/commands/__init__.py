"""One module for each command, named after it. Each defines `command`, a thin call of a public function."""
