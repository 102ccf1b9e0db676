"""How weights should be rounded, given some text: importance matrices and error feedback."""
