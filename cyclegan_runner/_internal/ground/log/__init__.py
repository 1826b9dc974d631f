"""The log, progress lines, and the removal of secrets from both."""
