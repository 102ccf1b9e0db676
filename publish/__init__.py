"""What goes beside the files of a release: its card, Modelfile and manifest; and the upload."""
