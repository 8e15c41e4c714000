"""The distributions and the functions of the language, one table each."""
