"""The only code that asks which array library it holds."""
